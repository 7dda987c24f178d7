{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if and .peers (not $.Values.hopService.enabled) }}
  {{- fail "networkPolicy.peers needs hopService.enabled: without it, peers come in wherever partners may" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "relay.name" $ }}
  labels: {{- include "relay.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "relay.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- $ingress := list }}
  {{- range $port, $from := dict "partner" .partners "hop" .peers "admin" .operators }}
    {{- /* To Kubernetes an empty "from" means everybody, so such a rule is left out. */}}
    {{- if $from }}
      {{- $ingress = append $ingress (dict "from" $from "ports" (list (dict "port" $port))) }}
    {{- end }}
  {{- end }}
  {{- $egress := .egress }}
  {{- if $.Values.config.cluster }}
    {{- $members := list (dict "podSelector" (dict "matchLabels" (include "relay.selector" $ | fromYaml))) }}
    {{- $ports := list (dict "port" (include "relay.memberPort" $)) }}
    {{- $ingress = append $ingress (dict "from" $members "ports" $ports) }}
    {{- $egress = append $egress (dict "to" $members "ports" $ports) }}
  {{- end }}
  ingress: {{- toYaml $ingress | nindent 4 }}
  {{- if $egress }}
    {{- $egress = append $egress (dict "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP"))) }}
  {{- end }}
  egress: {{- toYaml $egress | nindent 4 }}
{{- end }}
{{- end }}
