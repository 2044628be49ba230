{{- $external := .Values.external }}
{{- if ne $external.type "None" }}
{{- range $id := until (int .Values.nodes) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-external-{{ $id }}
  labels: {{- include "millstream.labels" (list $ "node") | nindent 4 }}
  annotations: {{ toJson $external.annotations | replace "{id}" (toString $id) }}
spec:
  type: {{ $external.type }}
  # A node can lead partitions before its pod is ready.
  publishNotReadyAddresses: true
  {{- with $external.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "millstream.selector" (list $ "node") | nindent 4 }}
    apps.kubernetes.io/pod-index: {{ quote $id }}
  ports:
    - name: external
      port: 9094
      {{- if eq $external.type "NodePort" }}
      nodePort: {{ add $external.firstNodePort $id }}
      {{- end }}
{{- end }}
{{- end }}
