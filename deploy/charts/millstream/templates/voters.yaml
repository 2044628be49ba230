apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-voters
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
  annotations: { {{ include "millstream.keep" . }} }
data:
  count: {{ include "millstream.voters" . | quote }}
  nodes: {{ int .Values.nodes | quote }}
  storage: {{ toJson .Values.storage | quote }}
