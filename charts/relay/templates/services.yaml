# A node whose disk is full is not ready, yet only those who pull from it can empty it. So it stays in its Services.
# This one gives each pod its name in DNS.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "relay.name" . }}-nodes
  labels:
    {{- include "relay.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "relay.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 8081, targetPort: admin}
{{- if not (include "relay.open" .) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "relay.name" . }}
  labels: {{- include "relay.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: Local # keeps the caller's address, by which the NetworkPolicy goes
  {{- end }}
  # Only in a cluster is there another node to take its place.
  publishNotReadyAddresses: {{ le (int .Values.replicas) 1 }}
  selector: {{- include "relay.selector" . | nindent 4 }}
  ports:
    - {name: partner, port: {{ .Values.service.port }}, targetPort: partner}
{{- end }}
{{- if .Values.hopService.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "relay.name" . }}-hop
  labels: {{- include "relay.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.hopService.annotations | nindent 4 }}
spec:
  type: {{ .Values.hopService.type }}
  {{- if ne .Values.hopService.type "ClusterIP" }}
  externalTrafficPolicy: Local
  {{- end }}
  publishNotReadyAddresses: true
  # A channel runs between two stores, so a peer must always meet the same node.
  selector:
    {{- include "relay.selector" . | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ include "relay.name" . }}-0
  ports:
    - {name: hop, port: {{ .Values.hopService.port }}, targetPort: hop}
{{- end }}
