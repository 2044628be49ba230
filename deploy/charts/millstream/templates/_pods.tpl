{{/* What the pods of nodes and of workers have in common. */}}
{{- define "millstream.pod" -}}
automountServiceAccountToken: false
# Their MILLSTREAM_PORT and the like would be taken for settings.
enableServiceLinks: false
terminationGracePeriodSeconds: 60
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "millstream.container" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
livenessProbe:
  httpGet: { path: /healthz, port: http, scheme: {{ include "millstream.scheme" . | upper }} }
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: http, scheme: {{ include "millstream.scheme" . | upper }} }
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "millstream.scheme" -}}
{{ ternary "http" "https" .Values.security.open }}
{{- end }}
