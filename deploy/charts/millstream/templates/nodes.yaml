{{- $name := .Release.Name }}
{{- $domain := include "millstream.domain" . }}
{{- $external := .Values.external }}
{{- $isExternal := ne $external.type "None" }}
{{- $selector := include "millstream.selector" (list . "node") | fromYaml | toJson }}
{{- $peers := list }}
{{- range until (include "millstream.voters" . | int) }}
  {{- $peers = append $peers (printf "%d@%s-%d.%s:9093" . $name . $domain) }}
{{- end }}
{{- $listen := "clients=0.0.0.0:9092" }}
{{- $advertise := printf "clients=$(POD_NAME).%s:9092" $domain }}
{{- if $isExternal }}
  {{- $host := replace "{id}" "$(MILLSTREAM_NODE_ID)" $external.host | default "$(HOST_IP)" }}
  {{- $listen = print $listen ",external=0.0.0.0:9094" }}
  {{- $advertise = print $advertise ",external=" $host (ternary "" ":9094" (eq $external.type "NodePort")) }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ quote $name }}
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
  annotations:
    millstream/open: {{ quote .Values.security.open }}
spec:
  replicas: {{ int .Values.nodes }}
  serviceName: {{ $name }}-nodes
  # A new cluster forms only once all its voters run.
  podManagementPolicy: Parallel
  minReadySeconds: {{ int .Values.settle }}
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{ merge (fromJson $selector) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "millstream.pod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if ne .Values.spread.machines "any" }}
      {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (fromJson $selector)) }}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.spread.machines "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ toJson $term }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - { weight: 100, podAffinityTerm: {{ toJson $term }} }
          {{- end }}
      {{- end }}
      {{- if ne .Values.spread.zones "any" }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ ternary "DoNotSchedule" "ScheduleAnyway" (eq .Values.spread.zones "required") }}
          labelSelector:
            matchLabels: {{ $selector }}
      {{- end }}
      containers:
        - name: millstream
          {{- include "millstream.container" . | nindent 10 }}
          # A pod is not ready until this passes, so a rolling update or a drain of machines waits
          # for the node's replicas. Copying them can take days, and a restart would not help.
          startupProbe:
            httpGet: { path: /syncz, port: http, scheme: {{ include "millstream.scheme" . | upper }} }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1000000
          {{- if eq $external.type "NodePort" }}
          # Kubernetes cannot add the node's id to a port.
          command:
            - /bin/sh
            - -c
            - exec millstream "$@" --advertise "$MILLSTREAM_ADVERTISE:$$(({{ int $external.firstNodePort }} + MILLSTREAM_NODE_ID))"
            - sh
          {{- end }}
          args:
            - serve
            {{- range $key, $value := .Values.settings }}
            - {{ print "--set=" $key "=" (ternary $value (toJson $value) (kindIs "string" $value)) | replace "$" "$$" | quote }}
            {{- end }}
          ports:
            - { name: clients, containerPort: 9092 }
            - { name: peers, containerPort: 9093 }
            {{- if $isExternal }}
            - { name: external, containerPort: 9094 }
            {{- end }}
            - { name: http, containerPort: 8080 }
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: HOST_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            - name: MILLSTREAM_NODE_ID
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            - name: MILLSTREAM_RACK
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" } }
            - { name: MILLSTREAM_LISTEN, value: {{ quote $listen }} }
            - { name: MILLSTREAM_ADVERTISE, value: {{ quote $advertise }} }
            - { name: MILLSTREAM_PEERS, value: {{ join "," $peers | quote }} }
            - { name: MILLSTREAM_PEER_LISTEN, value: "0.0.0.0:9093" }
            - { name: MILLSTREAM_PEER_ADVERTISE, value: "$(POD_NAME).{{ $domain }}:9093" }
            - { name: MILLSTREAM_LOG_FORMAT, value: {{ .Values.logFormat }} }
            {{- if .Values.security.open }}
            - { name: MILLSTREAM_ALLOW_ANONYMOUS, value: "true" }
            {{- else }}
            - { name: MILLSTREAM_TLS_CERT, value: /etc/millstream/tls/tls.crt }
            - { name: MILLSTREAM_TLS_KEY, value: /etc/millstream/tls/tls.key }
            - { name: MILLSTREAM_TLS_CA, value: /etc/millstream/tls/ca.crt }
            - { name: MILLSTREAM_AUTH, value: sasl }
            - name: MILLSTREAM_ADMIN_USER
              valueFrom: { secretKeyRef: { name: {{ include "millstream.adminSecret" . | quote }}, key: username } }
            - { name: MILLSTREAM_ADMIN_PASSWORD_FILE, value: /etc/millstream/admin/password }
            {{- end }}
            # For commands that `kubectl exec` runs.
            - { name: MILLSTREAM_LOG, value: "$(POD_NAME).{{ $domain }}:9092" }
            {{- if not .Values.security.open }}
            - { name: MILLSTREAM_USER, value: $(MILLSTREAM_ADMIN_USER) }
            - { name: MILLSTREAM_PASSWORD_FILE, value: $(MILLSTREAM_ADMIN_PASSWORD_FILE) }
            {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/millstream }
            - { name: tmp, mountPath: /tmp }
            {{- if not .Values.security.open }}
            - { name: tls, mountPath: /etc/millstream/tls, readOnly: true }
            - { name: admin, mountPath: /etc/millstream/admin, readOnly: true }
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- if not .Values.security.open }}
        - { name: tls, secret: { secretName: {{ include "millstream.tlsSecret" . | quote }} } }
        - { name: admin, secret: { secretName: {{ include "millstream.adminSecret" . | quote }} } }
        {{- end }}
        {{- if not .Values.storage.persistent }}
        - { name: data, emptyDir: { sizeLimit: {{ .Values.storage.size }} } }
        {{- end }}
  {{- if .Values.storage.persistent }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.storage.size }} }
  {{- end }}
