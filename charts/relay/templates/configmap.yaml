apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "relay.name" . }}
  labels: {{- include "relay.labels" . | nindent 4 }}
data:
  relay.yaml: | {{- include "relay.config" . | nindent 4 }}
