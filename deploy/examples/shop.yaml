# For the operator: three nodes and a worker, a topic, a user, and a pod that logs in as that user.
#
#   kubectl apply -f deploy/examples/shop.yaml
#   kubectl wait --for condition=Ready -f deploy/examples/shop.yaml --timeout 5m
#   echo '{"id": 1}' | kubectl exec -i shop -- millstream produce orders
apiVersion: millstream.io/v1
kind: Cluster
metadata:
  name: main
spec:
  nodes: 3
  storage: { size: 10Gi }
  workers: { count: 1 }
---
apiVersion: millstream.io/v1
kind: Topic
metadata:
  name: orders
spec:
  cluster: main
  partitions: 6
  replicas: 3
  configs: { retention.ms: -1 }
---
apiVersion: millstream.io/v1
kind: User
metadata:
  name: shop
spec:
  cluster: main
  acls:
    - { allow: [read, write], topic: orders }
    - { allow: read, group: shop., prefix: true }
  quota: { produce: 10MB }
---
# A real sink would write to a database, a bucket, or a volume from the workers' podTemplate.
apiVersion: millstream.io/v1
kind: Connector
metadata:
  name: archive
spec:
  cluster: main
  sink: { type: file, topics: [orders], path: archive }
---
apiVersion: v1
kind: Pod
metadata:
  name: shop
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  securityContext:
    runAsNonRoot: true
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: toolbox
      image: millstream:0.1.0
      command: [sleep, infinity]
      env:
        - name: MILLSTREAM_LOG
          valueFrom: { secretKeyRef: { name: shop, key: bootstrap } }
        - { name: MILLSTREAM_CLIENT_CONFIG, value: /etc/login/client.properties }
      volumeMounts:
        - { name: login, mountPath: /etc/login, readOnly: true }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
  volumes:
    - { name: login, secret: { secretName: shop } }
