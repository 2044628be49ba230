apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "millstream.selector" (list . "node") | nindent 6 }}
