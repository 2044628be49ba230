{{/* These two take the root and a component. */}}
{{- define "millstream.selector" -}}
app.kubernetes.io/name: millstream
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "millstream.labels" -}}
{{ include "millstream.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The domain of the nodes' own names. */}}
{{- define "millstream.domain" -}}
{{ .Release.Name }}-nodes.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "millstream.adminSecret" -}}
{{ .Values.security.adminSecret | default (print .Release.Name "-admin") }}
{{- end }}

{{- define "millstream.tlsSecret" -}}
{{ .Values.security.tlsSecret | default (print .Release.Name "-tls") }}
{{- end }}

{{- define "millstream.workersTlsSecret" -}}
{{ .Values.workers.tlsSecret | default (print .Release.Name "-workers-tls") }}
{{- end }}

{{/* A node refuses a list of voters that its cluster never had, so the first one is remembered. */}}
{{- define "millstream.voters" -}}
{{- $recorded := lookup "v1" "ConfigMap" .Release.Namespace (print .Release.Name "-voters") | dig "data" "count" "" }}
{{- .Values.voters | default $recorded | default (ternary 3 1 (ge (int .Values.nodes) 3)) }}
{{- end }}

{{/* An annotation for what the volumes are useless without, since they outlast the release. */}}
{{- define "millstream.keep" -}}
{{- if .Values.storage.persistent }}helm.sh/resource-policy: keep{{ end }}
{{- end }}
