{{- $labels := dict "app.kubernetes.io/name" "millstream-operator" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $labels }}
spec:
  # Clusters run on without it, and it keeps nothing of its own.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: operator
          image: {{ .Values.image | quote }}
          args:
            - {{ printf "--image=%s" .Values.clusterImage | quote }}
            - --resync={{ int .Values.resync }}
            - --settle={{ int .Values.settle }}
            {{- if .Values.allNamespaces }}
            - --all-namespaces
            {{- end }}
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
