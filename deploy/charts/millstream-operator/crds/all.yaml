# Made by `millstream-operator --print-crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.millstream.io
spec:
  group: millstream.io
  names:
    categories:
    - millstream
    kind: Cluster
    plural: clusters
    shortNames:
    - msc
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.readyNodes
      name: Up
      type: integer
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: The nodes of a log, with TLS and logins, and perhaps connector workers.
        properties:
          spec:
            description: The nodes of a log, with TLS and logins, and perhaps connector workers.
            properties:
              adoptTopics:
                default: false
                description: Makes a Topic for each topic that clients create.
                type: boolean
              allowDowntime:
                default: false
                description: >-
                  Restarts nodes even if that stops partitions that have no replica to spare when
                  all is well.
                type: boolean
              deleteData:
                default: false
                description: Deletes the volumes and the Secrets with this resource.
                type: boolean
              external:
                description: A load balancer for each node, for clients outside Kubernetes.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    default: {}
                    description: For each node's Service.
                    type: object
                  domain:
                    description: Clients reach each node at POD.DOMAIN:9094.
                    maxLength: 180
                    pattern: ^[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+$
                    type: string
                required:
                - domain
                type: object
              image:
                description: The image. The default is the operator's own version.
                nullable: true
                type: string
              nodes:
                description: How many nodes. The first three vote, or the first alone if there are fewer.
                format: uint32
                maximum: 100.0
                minimum: 1.0
                type: integer
              podTemplate:
                description: Merged into the nodes' pods. Their container is called millstream.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              settings:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: Settings of `millstream serve`, such as log.retention.ms.
                type: object
              storage:
                default:
                  class: null
                  ephemeral: false
                  size: 10Gi
                description: Each node's volume. It cannot change.
                properties:
                  class:
                    description: Its storage class, if not the default one.
                    nullable: true
                    type: string
                  ephemeral:
                    default: false
                    description: Keeps records only as long as each pod lasts, for trying things out.
                    type: boolean
                  size:
                    default: 10Gi
                    description: Its size.
                    pattern: ^[1-9][0-9]{0,8}[MGT]i?$
                    type: string
                type: object
              throttle:
                description: The most that a node sends or receives for moving replicas, such as 50MB.
                x-kubernetes-preserve-unknown-fields: true
              tls:
                default:
                  days: 90
                  secret: null
                description: The nodes' certificate.
                properties:
                  days:
                    default: 90
                    description: How long those that it issues last. It renews them after two thirds of that.
                    format: uint32
                    maximum: 825.0
                    minimum: 1.0
                    type: integer
                  secret:
                    description: A Secret with tls.crt, tls.key and ca.crt. Without it, the operator issues them.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9][-.a-z0-9]*$
                    type: string
                type: object
              workers:
                description: The workers that run Connectors.
                nullable: true
                properties:
                  count:
                    description: How many.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  image:
                    description: An image with connectors of your own. The default is the nodes'.
                    nullable: true
                    type: string
                  podTemplate:
                    description: Merged into their pods, whose container is called millstream.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tlsSecret:
                    description: >-
                      A Secret with tls.crt, tls.key and ca.crt for their REST API. Without it, the
                      operator issues them.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9][-.a-z0-9]*$
                    type: string
                required:
                - count
                type: object
            required:
            - nodes
            type: object
          status:
            description: What the operator last saw and did.
            nullable: true
            properties:
              appliedGeneration:
                description: The last generation that the cluster has matched.
                format: int64
                nullable: true
                type: integer
              bootstrap:
                description: The address for clients inside Kubernetes.
                nullable: true
                type: string
              certificateExpires:
                description: When the nodes' certificate expires.
                nullable: true
                type: string
              conditions:
                default: []
                description: One condition, of the type Ready.
                items:
                  description: Whether a resource is as declared, or why not.
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When its status last changed.
                      type: string
                    message:
                      default: ""
                      description: The cause, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: Ready, Impossible, Waiting, Scaling, Rolling, Blocked or Failed.
                      type: string
                    status:
                      default: ""
                      description: True or False.
                      type: string
                    type:
                      default: ""
                      description: Ready.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                nullable: true
                type: integer
              readyNodes:
                default: 0
                description: How many nodes' pods are ready.
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: Cluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topics.millstream.io
spec:
  group: millstream.io
  names:
    categories:
    - millstream
    kind: Topic
    plural: topics
    shortNames:
    - mst
    singular: topic
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.partitions
      name: Partitions
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A topic, kept as declared.
        properties:
          spec:
            description: A topic, kept as declared.
            properties:
              cluster:
                description: The Cluster, in the same namespace.
                maxLength: 52
                pattern: ^[a-z][-a-z0-9]*$
                type: string
              configs:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                default: {}
                description: Under Kafka's names. Any other goes back to its default.
                type: object
              deleteData:
                default: false
                description: Deletes the topic and its records with this resource.
                type: boolean
              name:
                description: The topic's name, if it is not the resource's.
                maxLength: 249
                minLength: 1
                nullable: true
                type: string
              partitions:
                description: >-
                  How many partitions. It can only grow. Left out, it is the broker's default or
                  stays as it is.
                format: uint32
                maximum: 200000.0
                minimum: 1.0
                nullable: true
                type: integer
              replicas:
                description: >-
                  How many nodes hold each. Left out, it is the broker's default or stays as it
                  is.
                format: uint16
                maximum: 100.0
                minimum: 1.0
                nullable: true
                type: integer
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: cluster and name cannot change; make another resource
              rule: >-
                self.cluster == oldSelf.cluster && has(self.name) == has(oldSelf.name) &&
                (!has(self.name) || self.name == oldSelf.name)
          status:
            description: What the operator last saw and did.
            nullable: true
            properties:
              appliedGeneration:
                description: The last generation that the cluster has matched.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                description: One condition, of the type Ready.
                items:
                  description: Whether a resource is as declared, or why not.
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When its status last changed.
                      type: string
                    message:
                      default: ""
                      description: The cause, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: Ready, Impossible, Waiting, Scaling, Rolling, Blocked or Failed.
                      type: string
                    status:
                      default: ""
                      description: True or False.
                      type: string
                    type:
                      default: ""
                      description: Ready.
                      type: string
                  type: object
                type: array
              lastDrift:
                description: The latest drift.
                nullable: true
                properties:
                  corrections:
                    default: []
                    description: What was done about it.
                    items:
                      type: string
                    type: array
                  time:
                    default: ""
                    description: When it was found.
                    type: string
                type: object
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                nullable: true
                type: integer
              partitions:
                description: How many partitions it has.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              replicas:
                description: How many nodes hold each.
                format: uint16
                maximum: 65535.0
                minimum: 0.0
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Topic
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: users.millstream.io
spec:
  group: millstream.io
  names:
    categories:
    - millstream
    kind: User
    plural: users
    shortNames:
    - msu
    singular: user
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.secret
      name: Secret
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A login with its rights, and a Secret that holds it.
        properties:
          spec:
            description: A login with its rights, and a Secret that holds it.
            properties:
              acls:
                default: []
                description: All of its rights. Any other is taken away.
                items:
                  description: The ACLs of one user on the resources that it names.
                  properties:
                    allow:
                      description: The operations to allow.
                      x-kubernetes-preserve-unknown-fields: true
                    cluster:
                      description: Whether it is about the cluster.
                      type: boolean
                    deny:
                      description: The operations to deny.
                      x-kubernetes-preserve-unknown-fields: true
                    group:
                      description: A group, or `*`.
                      nullable: true
                      type: string
                    host:
                      description: The one IP address that it applies from.
                      nullable: true
                      type: string
                    prefix:
                      description: Whether the names are only how names begin.
                      type: boolean
                    topic:
                      description: A topic, or `*`.
                      nullable: true
                      type: string
                    transactionalId:
                      description: A transactional id, or `*`.
                      nullable: true
                      type: string
                  type: object
                maxItems: 1000
                type: array
              cluster:
                description: The Cluster, in the same namespace.
                maxLength: 52
                pattern: ^[a-z][-a-z0-9]*$
                type: string
              name:
                description: The user's name, if it is not the resource's.
                maxLength: 255
                nullable: true
                pattern: ^[A-Za-z0-9_][-@.A-Za-z0-9_]*$
                type: string
              quota:
                description: Its limits on each node.
                nullable: true
                properties:
                  consume:
                    description: Bytes a second for reading.
                    x-kubernetes-preserve-unknown-fields: true
                  produce:
                    description: Bytes a second for writing, such as 10MB.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: cluster and name cannot change; make another resource
              rule: >-
                self.cluster == oldSelf.cluster && has(self.name) == has(oldSelf.name) &&
                (!has(self.name) || self.name == oldSelf.name)
          status:
            description: What the operator last saw and did.
            nullable: true
            properties:
              appliedGeneration:
                description: The last generation that the cluster has matched.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                description: One condition, of the type Ready.
                items:
                  description: Whether a resource is as declared, or why not.
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When its status last changed.
                      type: string
                    message:
                      default: ""
                      description: The cause, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: Ready, Impossible, Waiting, Scaling, Rolling, Blocked or Failed.
                      type: string
                    status:
                      default: ""
                      description: True or False.
                      type: string
                    type:
                      default: ""
                      description: Ready.
                      type: string
                  type: object
                type: array
              lastDrift:
                description: The latest drift.
                nullable: true
                properties:
                  corrections:
                    default: []
                    description: What was done about it.
                    items:
                      type: string
                    type: array
                  time:
                    default: ""
                    description: When it was found.
                    type: string
                type: object
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                nullable: true
                type: integer
              secret:
                description: The Secret, which has the resource's name.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: User
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: connectors.millstream.io
spec:
  group: millstream.io
  names:
    categories:
    - millstream
    kind: Connector
    plural: connectors
    shortNames:
    - mscon
    singular: connector
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A source or a sink, kept running on a cluster's workers.
        properties:
          spec:
            description: A source or a sink, kept running on a cluster's workers.
            properties:
              cluster:
                description: The Cluster, in the same namespace.
                maxLength: 52
                pattern: ^[a-z][-a-z0-9]*$
                type: string
              deleteData:
                default: false
                description: Resets its offsets when this resource is deleted.
                type: boolean
              name:
                description: The connector's name, if it is not the resource's.
                maxLength: 249
                nullable: true
                pattern: ^[A-Za-z0-9_][-.A-Za-z0-9_]*$
                type: string
              sink:
                description: Or a sink's.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              source:
                description: A source's type and settings, as in a connector file.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              state:
                default: Running
                description: Running, Paused, or Stopped so that its offsets can be changed.
                enum:
                - Running
                - Paused
                - Stopped
                type: string
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: cluster and name cannot change; make another resource
              rule: >-
                self.cluster == oldSelf.cluster && has(self.name) == has(oldSelf.name) &&
                (!has(self.name) || self.name == oldSelf.name)
          status:
            description: What the operator last saw and did.
            nullable: true
            properties:
              appliedGeneration:
                description: The last generation that the cluster has matched.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                description: One condition, of the type Ready.
                items:
                  description: Whether a resource is as declared, or why not.
                  properties:
                    lastTransitionTime:
                      default: ""
                      description: When its status last changed.
                      type: string
                    message:
                      default: ""
                      description: The cause, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation that it is about.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      default: ""
                      description: Ready, Impossible, Waiting, Scaling, Rolling, Blocked or Failed.
                      type: string
                    status:
                      default: ""
                      description: True or False.
                      type: string
                    type:
                      default: ""
                      description: Ready.
                      type: string
                  type: object
                type: array
              observedGeneration:
                description: The generation that the conditions are about.
                format: int64
                nullable: true
                type: integer
              submitted:
                default: false
                description: Whether the workers have ever taken its config.
                type: boolean
              tasks:
                default: []
                description: Its tasks.
                items:
                  properties:
                    id:
                      default: 0
                      description: Its number.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    state:
                      default: ""
                      description: Its state, under Kafka Connect's name.
                      type: string
                    trace:
                      description: Why it has failed.
                      nullable: true
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Connector
        type: object
    served: true
    storage: true
    subresources:
      status: {}
