{{- if and .Values.serviceMonitor.enabled (gt (int .Values.replicas) 0) }}
# The shared rules know only the pods that Prometheus has seen in the last day. These know which there should be.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "relay.name" . }}-pods
  labels: {{- merge (include "relay.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: relay-pods
      rules:
        {{- range until (int .Values.replicas) }}
        {{- $instance := printf "%s/%s-%d" $.Release.Namespace (include "relay.name" $) . }}
        - alert: RelayDown
          expr: absent_over_time(up{job="relay", instance={{ quote $instance }}}[1d])
          for: 2m
          labels: {severity: critical, namespace: {{ quote $.Release.Namespace }}}
          annotations: {summary: "{{ $instance }} does not run, and what is on its disk waits."}
        {{- end }}
{{- end }}
