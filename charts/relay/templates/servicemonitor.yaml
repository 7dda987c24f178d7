{{- with .Values.serviceMonitor }}
{{- if .enabled }}
{{- if and $.Values.networkPolicy.enabled (not $.Values.networkPolicy.operators) }}
  {{- fail "serviceMonitor needs Prometheus among networkPolicy.operators" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "relay.name" $ }}
  labels: {{- merge (include "relay.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  # This makes the job "relay", as the alert rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "relay.selector" $ | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: admin
      scheme: {{ include "relay.adminScheme" $ }}
      interval: {{ .interval }}
      authorization:
        credentials: {name: {{ $.Values.secrets.tokens | quote }}, key: admin}
      {{- with .tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      # A pod's address changes with each restart, which would begin its series and alerts anew.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name], separator: /, targetLabel: instance}
{{- end }}
{{- end }}
