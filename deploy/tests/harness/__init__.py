"""A Kubernetes cluster and a Compose project, with processes in the place of containers."""
