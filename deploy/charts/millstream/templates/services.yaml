apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
spec:
  clusterIP: None
  # Nodes become ready only by reaching each other.
  publishNotReadyAddresses: true
  selector: {{- include "millstream.selector" (list . "node") | nindent 4 }}
  ports:
    - { name: clients, port: 9092 }
    - { name: peers, port: 9093 }
    - { name: http, port: 8080 }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "millstream.labels" (list . "node") | nindent 4 }}
spec:
  # A session of the console is known to one node.
  sessionAffinity: ClientIP
  selector: {{- include "millstream.selector" (list . "node") | nindent 4 }}
  ports:
    - { name: clients, port: 9092 }
    - { name: http, port: 8080 }
