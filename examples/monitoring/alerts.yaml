# Alert rules for Prometheus. docs/operations.md says what each one means and what to do.
# RelayDown and RelayRestarting expect the scrape job to be named relay.
groups:
  - name: relay
    rules:
      - alert: RelayDown
        # A pod that is Pending or gone is no target, so it has no up to be 0, and no other alert either.
        expr: >-
          up{job="relay"} == 0
          or (max_over_time(up{job="relay"}[1d]) unless on (job, instance) up{job="relay"})
          or absent_over_time(up{job="relay"}[1d])
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ or $labels.instance $labels.job }} does not answer, and what is on its disk waits."}
      - alert: RelayRestarting
        # A node that keeps crashing is never in one state for long enough to raise another alert.
        expr: changes(process_start_time_seconds{job="relay"}[30m]) > 3
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has started {{ $value }} times in half an hour."}
      - alert: RelayNotReady
        expr: relay_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses new messages."}
      - alert: RelayDiskFilling
        expr: >-
          relay_disk_headroom_bytes < 1024 ^ 3
          or predict_linear(relay_disk_headroom_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has under 1 GiB of headroom, or will have none in six hours."}
      - alert: RelaySyncSlow
        expr: histogram_quantile(0.99, rate(relay_journal_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One in a hundred syncs on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}."}
      - alert: RelaySyncHangs
        # A sync that never ends is in no histogram.
        expr: relay_journal_sync_under_way_seconds > 30
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has waited {{ $value | humanizeDuration }} for its disk, and acknowledges nothing."}
      - alert: RelayLinkStopped
        expr: relay_link_health{health="stopped"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.link }} on {{ $labels.instance }} has stopped until an operator resumes it."}
      - alert: RelayLinkDown
        expr: relay_link_health{health="down"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.link }} on {{ $labels.instance }} is down, and its messages wait."}
      - alert: RelayLinkPaused
        expr: relay_link_health{health="paused"} == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.link }} on {{ $labels.instance }} has been paused for four hours."}
      - alert: RelayBacklogOld
        expr: relay_link_oldest_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A message has waited {{ $value | humanizeDuration }} for {{ $labels.link }} on {{ $labels.instance }}."}
      - alert: RelayDeadLetters
        expr: relay_dead_letters > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps {{ $value }} dead letter(s)."}
      - alert: RelayGroupHeld
        expr: relay_held_group_oldest_age_seconds > 1800
        labels: {severity: warning}
        annotations: {summary: "A group on {{ $labels.instance }} has been held for {{ $value | humanizeDuration }}."}
      - alert: RelayMessagesFailing
        expr: relay_failing_messages > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} message(s) on {{ $labels.instance }} keep failing."}
      - alert: RelayGapOpen
        expr: relay_gap_oldest_age_seconds > 600
        labels: {severity: warning}
        annotations: {summary: "A group on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for a number."}
      - alert: RelayRecordsDeferred
        expr: relay_deferred_records > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Sources on {{ $labels.instance }} have left {{ $value }} record(s) in Kafka for recipients without room."}
      - alert: RelayRecordsExpiring
        expr: relay_deferred_time_left_seconds < relay_deferred_oldest_age_seconds
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Kafka may delete records in {{ $value | humanizeDuration }} that {{ $labels.instance }} has yet to read."}
      - alert: RelaySubscriptionMisses
        expr: relay_subscriptions{state=~"full|revoked|failing"} > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} subscription(s) on {{ $labels.instance }} are {{ $labels.state }}, and miss messages."}
      - alert: RelayAuthFailing
        expr: increase(relay_auth_failures_total{credentials="wrong"}[10m]) > 10
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps being shown wrong credentials for the caller {{ $labels.caller }}."}
      - alert: RelayIntakeRefused
        expr: >-
          rate(relay_intake_refused_total[10m])
          > 0.1 * (rate(relay_intake_accepted_total[10m]) + rate(relay_intake_duplicates_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refuses much of what {{ $labels.way }} sends."}
      - alert: RelayCertificateExpiring
        expr: relay_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate at {{ $labels.setting }} on {{ $labels.instance }} has under 14 days left."}
      - alert: RelayReloadFailed
        expr: relay_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its configuration, and runs on the one before."}
