{{- /* Renders nothing. It refuses what values.schema.json cannot tell is wrong. */}}
{{- $name := .Release.Name }}
{{- $nodes := int .Values.nodes }}
{{- $security := .Values.security }}
{{- $external := .Values.external }}
{{- $workers := .Values.workers }}

{{- if not (regexMatch "^[a-z][a-z0-9-]{0,39}$" $name) }}
  {{- fail (printf "the release's name goes into host names, so %q must begin with a letter, have no dots, and have at most 40 characters" $name) }}
{{- end }}

{{- $voters := include "millstream.voters" . | int }}
{{- if gt $voters $nodes }}
  {{- fail (printf "nodes is %d, but the first %d are voters; take votes away with `millstream cluster voters remove`, and then set voters" $nodes $voters) }}
{{- end }}

{{- range .Values.drained }}
  {{- if lt (int .) $nodes }}
    {{- fail (printf "drained lists node %d, which is to run; take it out, or a later upgrade could remove it with its replicas" (int .)) }}
  {{- end }}
{{- end }}

{{- /* This outlasts an uninstall, as the volumes do. */}}
{{- with lookup "v1" "ConfigMap" .Release.Namespace (print $name "-voters") }}
  {{- range untilStep $nodes (int .data.nodes) 1 }}
    {{- if not (has (toString .) (toStrings $.Values.drained)) }}
      {{- fail (printf "node %d would go with its replicas; run `millstream cluster drain %d`, and then list it in drained" . .) }}
    {{- end }}
  {{- end }}
  {{- if ne .data.storage (toJson $.Values.storage) }}
    {{- fail (printf "storage cannot change from %s; to grow the volumes, edit their claims, and to start afresh, delete them and the ConfigMap %s-voters" .data.storage $name) }}
  {{- end }}
{{- end }}

{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
  {{- if ne (dig "metadata" "annotations" "millstream/open" "" .) (toString $security.open) }}
    {{- fail "security.open cannot change one node at a time, since nodes with and without TLS cannot talk; uninstall the release, which keeps its volumes, and install it again" }}
  {{- end }}
{{- end }}

{{- range $key, $_ := .Values.settings }}
  {{- if regexMatch `^(data|http|listen|advertise|node\.id|peers|peer\.(listen|advertise)|auth|plaintext|allow\.anonymous|admin\..*|tls\.(ca|cert|key))$` $key }}
    {{- fail (printf "settings cannot have %s, which the chart sets" $key) }}
  {{- end }}
{{- end }}

{{- if $security.open }}
  {{- if or $security.adminSecret $security.tlsSecret $workers.loginSecret $workers.tlsSecret .Values.metrics.loginSecret }}
    {{- fail "security.open turns TLS and logins off, so the Secrets that are named would not be used" }}
  {{- end }}
  {{- if and (eq $external.type "LoadBalancer") (not $external.sourceRanges) }}
    {{- fail "security.open with a load balancer would let anyone in; set external.sourceRanges" }}
  {{- end }}
{{- else }}
  {{- if and $security.tlsSecret $security.extraNames }}
    {{- fail "security.extraNames is for a generated certificate; put the names in that of security.tlsSecret" }}
  {{- end }}
  {{- if and $workers.replicas $security.tlsSecret (not $workers.tlsSecret) }}
    {{- fail "with security.tlsSecret the chart has no CA to sign the workers' certificate; set workers.tlsSecret" }}
  {{- end }}
  {{- if eq $workers.tlsSecret (include "millstream.tlsSecret" .) }}
    {{- fail "workers.tlsSecret cannot be the nodes' Secret, whose certificate lets its holder act as a node" }}
  {{- end }}
  {{- if and .Values.metrics.podMonitor (not .Values.metrics.loginSecret) }}
    {{- fail "/metrics needs a login; set metrics.loginSecret" }}
  {{- end }}
  {{- if and (eq $external.type "NodePort") (not (or $external.host $security.tlsSecret $security.extraNames)) }}
    {{- fail "the certificate must name what outside clients dial; set external.host, or list the machines' addresses in security.extraNames" }}
  {{- end }}
{{- end }}

{{- if eq $external.type "LoadBalancer" }}
  {{- if not (contains "{id}" $external.host) }}
    {{- fail "each load balancer needs a name of its own; set external.host to one with {id}, such as log-{id}.example.com" }}
  {{- end }}
{{- else if $external.sourceRanges }}
  {{- fail "external.sourceRanges restricts only a load balancer; set external.type to LoadBalancer" }}
{{- end }}
