{{- if not (or .Values.security.open .Values.security.tlsSecret) }}
{{- $name := .Release.Name }}
{{- $namespace := .Release.Namespace }}
{{- $days := 3650 }}

{{- $ca := dict }}
{{- with lookup "v1" "Secret" $namespace (print $name "-ca") }}
  {{- $ca = buildCustomCert (get .data "tls.crt") (get .data "tls.key") }}
{{- else }}
  {{- $ca = genCA (print $name " CA") $days }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}-ca
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
  annotations: { {{ include "millstream.keep" . }} }
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}

{{- $domain := include "millstream.domain" . }}
{{- $names := concat (list (print "*." $domain) (print "*." $domain "." .Values.clusterDomain)) .Values.security.extraNames }}
{{- if and .Values.external.host (ne .Values.external.type "None") }}
  {{- range until (int .Values.nodes) }}
    {{- $names = append $names (replace "{id}" (toString .) $.Values.external.host) }}
  {{- end }}
{{- end }}
{{- $holders := list (dict "component" "node" "service" $name "names" $names) }}
{{- if and .Values.workers.replicas (not .Values.workers.tlsSecret) }}
  {{- $holders = append $holders (dict "component" "worker" "service" (print $name "-workers") "names" list) }}
{{- end }}

{{- range $holders }}
{{- $service := print .service "." $namespace }}
{{- $all := concat (list .service $service (print $service ".svc") (print $service ".svc." $.Values.clusterDomain) "localhost" "127.0.0.1") .names | uniq }}
{{- $old := lookup "v1" "Secret" $namespace (print .service "-tls") }}
{{- $data := $old.data }}
{{- /* It is issued again only for other names or another CA. Nodes reload it as they run. */}}
{{- if or (ne (dig "metadata" "annotations" "millstream/names" "" $old) (join "," $all)) (ne (dig "data" "ca.crt" "" $old) (b64enc $ca.Cert)) }}
  {{- $addresses := list }}
  {{- $hosts := list }}
  {{- range $all }}
    {{- if regexMatch "^[0-9.]+$" . }}
      {{- $addresses = append $addresses . }}
    {{- else }}
      {{- $hosts = append $hosts . }}
    {{- end }}
  {{- end }}
  {{- $new := genSignedCert (print "millstream-" .component) $addresses $hosts $days $ca }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ .service }}-tls
  labels: {{- include "millstream.labels" (list $ .component) | nindent 4 }}
  annotations:
    millstream/names: {{ join "," $all | quote }}
    {{ include "millstream.keep" $ }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
