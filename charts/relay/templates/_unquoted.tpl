{{/*
Helm has parsed the values before any template sees them, and has made 004000001 the number 1048577 and NO
false. The text cannot be recovered, so these templates refuse whatever may have been changed.
*/}}

{{/* The keys of a node's file that take a number, a size, a duration or a truth value. */}}
{{- define "relay.keysWithoutText" -}}
attempts backoff batch compress concurrency create_topics drain_timeout duplicate_count duplicate_window encrypt every
for gap_timeout generation group_idle group_remember gunzip heartbeat in_flight interval keep_receipts large_parts lease
max max_interval max_payload max_size max_waiting message min_free notify_delivery notify_failure open overdue_after
partitions pin_partitions probe quota receipt_timeout receive_only replication request resend_after retention
shared_credentials sign skip_gaps timeout utf8 wrap_receipts
{{- end }}

{{/* Checks .value, which is at .path under the key .key. .names is the JSON in which a key may be confirmed. */}}
{{- define "relay.checkQuoting" -}}
{{- if kindIs "map" .value }}
  {{- range $key, $value := .value }}
    {{- /* Helm turns every key into text again, so only a quoted value can show that this one was meant. */}}
    {{- $doubtful := regexMatch `^(true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?)$` $key }}
    {{- if and $doubtful (not (regexMatch (printf `"!?%s"[^:]` (regexQuoteMeta $key)) $.names)) }}
      {{- fail (printf "%s has the name %s, which Helm may have made of another, as it makes 8 of 010: write the name in quotes, and if it is %q, add that to numericNames" $.path $key $key) }}
    {{- end }}
    {{- include "relay.checkQuoting" (dict "value" $value "key" $key "path" (printf "%s.%s" $.path $key) "names" $.names) }}
  {{- end }}
{{- else if kindIs "slice" .value }}
  {{- range $i, $value := .value }}
    {{- include "relay.checkQuoting" (dict "value" $value "key" $.key "path" (printf "%s[%d]" $.path $i) "names" $.names) }}
  {{- end }}
{{- else if not (or (kindIs "string" .value) (kindIs "invalid" .value)) }}
  {{- if not (has .key (regexSplit `\s+` (include "relay.keysWithoutText" .) -1)) }}
    {{- fail (printf "%s must be text, but Helm has read it as %s: write it in quotes" .path (toJson .value)) }}
  {{- end }}
{{- end }}
{{- end }}
