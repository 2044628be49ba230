apiVersion: v2
name: millstream
description: A Millstream cluster, with connector workers
type: application
version: 0.1.0
appVersion: 0.1.0
# A node's id comes from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
