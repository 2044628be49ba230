{{- if .Values.metrics.podMonitor }}
{{- $metrics := .Values.metrics }}
{{- $targets := list (dict "component" "node" "service" .Release.Name "secret" (include "millstream.tlsSecret" .)) }}
{{- if .Values.workers.replicas }}
  {{- $targets = append $targets (dict "component" "worker" "service" (print .Release.Name "-workers") "secret" (include "millstream.workersTlsSecret" .)) }}
{{- end }}
{{- range $targets }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ quote .service }}
  labels: {{ merge (include "millstream.labels" (list $ .component) | fromYaml) $metrics.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "millstream.selector" (list $ .component) | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      scheme: {{ include "millstream.scheme" $ }}
      interval: {{ $metrics.interval }}
      # The alert rules take a job for a cluster, and need its name to begin like this.
      relabelings:
        - { targetLabel: job, replacement: millstream/{{ $.Release.Namespace }}/{{ .service }} }
      {{- if not $.Values.security.open }}
      tlsConfig:
        serverName: {{ .service }}.{{ $.Release.Namespace }}.svc
        ca: { secret: { name: {{ quote .secret }}, key: ca.crt } }
      basicAuth:
        username: { name: {{ quote $metrics.loginSecret }}, key: username }
        password: { name: {{ quote $metrics.loginSecret }}, key: password }
      {{- end }}
{{- end }}
{{- end }}
