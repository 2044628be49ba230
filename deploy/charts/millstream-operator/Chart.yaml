apiVersion: v2
name: millstream-operator
description: Runs Millstream clusters, topics, users and connectors
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
