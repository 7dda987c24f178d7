{{- define "relay.name" -}}
{{ .Values.name | default .Release.Name }}
{{- end }}

{{- define "relay.selector" -}}
app.kubernetes.io/name: relay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "relay.labels" -}}
{{ include "relay.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Not empty if the node asks for no credentials, and so may listen only on loopback. */}}
{{- define "relay.open" -}}
{{ if not (or .Values.config.parties .Values.config.peers .Values.config.include) }}true{{ end }}
{{- end }}

{{- define "relay.adminScheme" -}}
{{ if .Values.config.admin.tls }}https{{ else }}http{{ end }}
{{- end }}

{{/* The port, by its name, on which members reach one another. */}}
{{- define "relay.memberPort" -}}
{{ ternary "hop" "partner" .Values.hopService.enabled }}
{{- end }}

{{/* Each member's name, with its own URL. */}}
{{- define "relay.members" -}}
{{- $name := include "relay.name" . }}
{{- $hop := .Values.hopService.enabled }}
{{- $tls := ternary (.Values.config.hop).tls .Values.config.tls $hop }}
{{- range until (int .Values.replicas) }}
{{ $name }}-{{ . }}: {{ if $tls }}https{{ else }}http{{ end }}://{{ $name }}-{{ . }}.{{ $name }}-nodes.{{ $.Release.Namespace }}.svc:{{ ternary 8082 8080 $hop }}
{{- end }}
{{- end }}

{{/* The node's configuration file. */}}
{{- define "relay.config" -}}
{{- $names := toJson (list .Values.config .Values.numericNames) }}
{{- include "relay.checkQuoting" (dict "value" .Values.config "key" "config" "path" "config" "names" $names) }}
{{- $config := deepCopy .Values.config }}
{{- if or $config.node $config.data $config.listen $config.admin.listen ($config.hop).listen }}
  {{- fail "the chart sets node, data and each listen under config; use name, persistence, service and hopService" }}
{{- end }}
{{- $_ := set $config "node" (include "relay.name" .) }}
{{- if hasKey $config "cluster" }}
  {{- if or (include "relay.open" .) (not $config.kafka) (not ($config.cluster).token) }}
    {{- fail "a cluster needs config.cluster.token, config.kafka and config.parties" }}
  {{- else if $config.cluster.members }}
    {{- fail "the chart sets config.cluster.members; use replicas" }}
  {{- end }}
  {{- $_ = set $config "node" "${POD_NAME}" }}
  {{- $_ = set $config.cluster "name" ($config.cluster.name | default (include "relay.name" .)) }}
  {{- $_ = set $config.cluster "members" (include "relay.members" . | fromYaml) }}
{{- else if gt (int .Values.replicas) 1 }}
  {{- fail "replicas is above 1 without config.cluster: nodes that are no cluster would each deliver a sender's retry" }}
{{- end }}
{{- /* A folder, since the volume's root may hold lost+found and a restore needs an empty one. */}}
{{- $_ = set $config "data" "/var/lib/relay/data" }}
{{- $_ = set $config "listen" (ternary "0.0.0.0:8080" "127.0.0.1:8080" (empty (include "relay.open" .))) }}
{{- $_ = set $config.admin "listen" "0.0.0.0:8081" }}
{{- if .Values.hopService.enabled }}
  {{- $_ = set $config "hop" (set ($config.hop | default dict) "listen" "0.0.0.0:8082") }}
{{- else if $config.hop }}
  {{- fail "config.hop needs hopService.enabled" }}
{{- end }}
{{- $now := now }}
{{- /* Helm's durations have no days and no spaces, which the node's may have. */}}
{{- $timeout := nospace (toString ($config.drain_timeout | default "20s")) }}
{{- $days := regexFind `^[0-9.]+d` $timeout }}
{{- $drain := sub (unixEpoch (dateModify (trimPrefix $days $timeout) $now)) (unixEpoch $now) }}
{{- $drain = add $drain (mulf (trimSuffix "d" $days) 86400) }}
{{- if ge $drain (int64 .Values.terminationGracePeriodSeconds) }}
  {{- fail "terminationGracePeriodSeconds must be above config.drain_timeout, or the pod is killed while it drains" }}
{{- end }}
{{- range .Values.env }}
  {{- if and (or (.valueFrom).secretKeyRef (.valueFrom).configMapKeyRef) (contains (printf "${%s}" .name) (toJson $config)) }}
    {{- fail (printf "config refers to ${%s}, whose old value would outlive every reload: mount it with secrets, and write ${file:/secrets/FOLDER/KEY}" .name) }}
  {{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
