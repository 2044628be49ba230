{{- if .Values.workers.replicas }}
{{- $workers := .Values.workers }}
{{- $login := $workers.loginSecret | default (include "millstream.adminSecret" .) }}
{{- $selector := include "millstream.selector" (list . "worker") | fromYaml | toJson }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-workers
  labels: {{- include "millstream.labels" (list . "worker") | nindent 4 }}
spec:
  selector: {{ $selector }}
  ports:
    - { name: http, port: 8083 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-workers
  labels: {{- include "millstream.labels" (list . "worker") | nindent 4 }}
spec:
  replicas: {{ int $workers.replicas }}
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{ merge (fromJson $selector) .Values.podLabels | toJson }}
      annotations: {{ toJson $workers.podAnnotations }}
    spec:
      {{- include "millstream.pod" . | nindent 6 }}
      nodeSelector: {{ toJson $workers.nodeSelector }}
      tolerations: {{ toJson $workers.tolerations }}
      containers:
        - name: worker
          {{- include "millstream.container" . | nindent 10 }}
          args: [connect, worker]
          ports:
            - { name: http, containerPort: 8083 }
          env:
            - { name: MILLSTREAM_LOG, value: "{{ .Release.Name }}.{{ .Release.Namespace }}.svc:9092" }
            - { name: MILLSTREAM_LOG_FORMAT, value: {{ .Values.logFormat }} }
            - { name: MILLSTREAM_CONNECT_GROUP, value: {{ quote $workers.group }} }
            - { name: MILLSTREAM_CONNECT_HTTP, value: "0.0.0.0:8083" }
            {{- if .Values.security.open }}
            - { name: MILLSTREAM_ALLOW_ANONYMOUS, value: "true" }
            {{- else }}
            - { name: MILLSTREAM_TLS_CA, value: /etc/millstream/ca/ca.crt }
            - name: MILLSTREAM_USER
              valueFrom: { secretKeyRef: { name: {{ quote $login }}, key: username } }
            - { name: MILLSTREAM_PASSWORD_FILE, value: /etc/millstream/login/password }
            - { name: MILLSTREAM_HTTP_CERT, value: /etc/millstream/tls/tls.crt }
            - { name: MILLSTREAM_HTTP_KEY, value: /etc/millstream/tls/tls.key }
            {{- end }}
            {{- range $workers.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $workers.envFrom }}
          resources: {{ toJson $workers.resources }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            {{- if not .Values.security.open }}
            - { name: ca, mountPath: /etc/millstream/ca, readOnly: true }
            - { name: login, mountPath: /etc/millstream/login, readOnly: true }
            - { name: tls, mountPath: /etc/millstream/tls, readOnly: true }
            {{- end }}
            {{- range $workers.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- if not .Values.security.open }}
        # Not the nodes' key: a connector can read its worker's files, and could then act as a node.
        - name: ca
          secret:
            secretName: {{ include "millstream.tlsSecret" . | quote }}
            items: [{ key: ca.crt, path: ca.crt }]
        - { name: login, secret: { secretName: {{ quote $login }} } }
        - { name: tls, secret: { secretName: {{ include "millstream.workersTlsSecret" . | quote }} } }
        {{- end }}
        {{- range $workers.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
