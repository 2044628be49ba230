image:
  # No image is published. Build deploy/Dockerfile, and put it where the cluster can pull it.
  repository: millstream
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

nodes: 3
# How many of the first nodes are given as --peers. With 0, a new cluster has three, or one if it has
# fewer nodes, and an old one has what it had.
voters: 0
# The ids of nodes that `millstream cluster drain` has emptied. An upgrade removes no others.
drained: []
# How many seconds a restarted node must have been ready before the next, so that DNS has caught up.
settle: 30

# Settings of `millstream serve`, such as num.partitions: 6.
settings: {}
# text or json.
logFormat: text
# Only for the names in generated certificates.
clusterDomain: cluster.local

storage:
  # With false, a node's records go with its pod.
  persistent: true
  # By default the cluster's default class.
  className: ""
  size: 10Gi

security:
  # No TLS and no logins, for trying out. Whoever reaches a port may do anything.
  open: false
  # A Secret with `username` and `password`, in place of the generated RELEASE-admin.
  adminSecret: ""
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, in place of the generated RELEASE-tls.
  tlsSecret: ""
  # More host names and IPv4 addresses for the generated certificate.
  extraNames: []

# A Service for each node, for clients outside Kubernetes.
external:
  # None, NodePort or LoadBalancer.
  type: None
  # The name that clients dial, with {id} for the node's id. With NodePort it is by default the
  # address of the pod's machine.
  host: ""
  # With NodePort, node N has this port plus N. A load balancer has 9094.
  firstNodePort: 30094
  # With LoadBalancer, the networks that may connect.
  sourceRanges: []
  # For each Service, with {id} for the node's id.
  annotations: {}

# Whether nodes keep to different machines, and spread evenly over zones: required, preferred or any.
spread:
  machines: preferred
  zones: preferred

resources:
  requests: { cpu: 100m, memory: 256Mi }
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# For nodes and workers.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

# Connector workers, with Kafka Connect's REST API at the Service RELEASE-workers.
workers:
  replicas: 0
  group: millstream-connect
  # A Secret with `username` and `password`. By default workers log in as the admin.
  loginSecret: ""
  # A Secret with `tls.crt`, `tls.key` and `ca.crt` for the REST API. It is needed with
  # security.tlsSecret, and must have another common name than the nodes'.
  tlsSecret: ""
  # As in a pod, for connectors' ${VARIABLES} and files.
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  resources:
    requests: { cpu: 100m, memory: 128Mi }
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

metrics:
  # PodMonitors for the Prometheus Operator.
  podMonitor: false
  # A Secret with `username` and `password`, of a user who may describe the cluster.
  loginSecret: ""
  interval: 30s
  # For the PodMonitors, so that a Prometheus selects them.
  labels: {}
