{{- $role := ternary "ClusterRole" "Role" .Values.allNamespaces }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ .Release.Name | quote }}
rules:
  - apiGroups: [millstream.io]
    resources: [clusters]
    verbs: [get]
  # Patches set finalizers.
  - apiGroups: [millstream.io]
    resources: [clusters, topics, users, connectors]
    verbs: [list, watch, patch]
  # For adopted topics.
  - apiGroups: [millstream.io]
    resources: [topics]
    verbs: [create, delete]
  - apiGroups: [millstream.io]
    resources: [clusters/status, topics/status, users/status, connectors/status]
    verbs: [patch]
  # For deleteData, which ties them to the Cluster as it goes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, create, patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ .Release.Name | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ .Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
