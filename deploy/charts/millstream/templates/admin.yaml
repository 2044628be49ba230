{{- if not (or .Values.security.open .Values.security.adminSecret) }}
{{- $name := include "millstream.adminSecret" . }}
{{- $old := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
type: kubernetes.io/basic-auth
metadata:
  name: {{ $name }}
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
  annotations: { {{ include "millstream.keep" . }} }
data:
  username: {{ dig "data" "username" (b64enc "admin") $old }}
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) $old }}
{{- end }}
