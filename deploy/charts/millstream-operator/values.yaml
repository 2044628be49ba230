# The operator's image, built from deploy/Dockerfile with --target operator.
image: millstream-operator:0.1.0
imagePullSecrets: []
# The image of clusters that name none. Changing it restarts their nodes, one at a time.
clusterImage: millstream:0.1.0
# Look after every namespace, and not only the operator's own. It can then read every Secret.
allNamespaces: false
# How often each resource is compared with its cluster, in seconds.
resync: 30
# How long every node must have been ready before the next restarts, so that DNS has caught up.
settle: 30
resources:
  requests: { cpu: 10m, memory: 64Mi }
nodeSelector: {}
tolerations: []
