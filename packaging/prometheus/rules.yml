# Alert rules for gateways that are scraped under the job name "bsfg".
groups:
  - name: bsfg
    rules:
      - alert: BsfgGatewayDown
        expr: up{job="bsfg"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # The second half is for gateways that name no zone while they are not active, as 0.1.0.
      - alert: BsfgNoActiveGateway
        expr: >-
          max by (job, zone) (bsfg_active * on (job, instance) group_left (zone) bsfg_zone_info) == 0
          or on (job) max by (job) (bsfg_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No gateway serves the zone{{ with $labels.zone }} {{ . }}{{ end }}; `bsfg status` on each says why."

      - alert: BsfgRefusingFacts
        expr: bsfg_alerts{code=~"storage_failed|stream_full"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot store facts ({{ $labels.code }}); see `bsfg status`."

      - alert: BsfgHistoryBroken
        expr: bsfg_alerts{code=~"gap|history_mismatch"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} may have missed facts ({{ $labels.code }}); see `bsfg status`."

      - alert: BsfgFactsHeld
        expr: bsfg_alerts{code=~"flow_held|unreachable"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Facts between {{ $labels.instance }} and {{ $labels.peer }} cannot get through ({{ $labels.code }}); see `bsfg status`."

      - alert: BsfgNeedsAnOperator
        expr: bsfg_alerts{code!~"storage_failed|stream_full|gap|history_mismatch|flow_held|unreachable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the alert {{ $labels.code }}; see `bsfg status`."

      - alert: BsfgReplicationLag
        expr: bsfg_replication_lag_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "Facts have waited {{ $value | humanizeDuration }} for {{ $labels.peer }}."

      - alert: BsfgFullWithinFourHours
        expr: predict_linear(bsfg_store_buffer_fill_percent[30m], 4 * 3600) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A log of the {{ $labels.stream }} stream on {{ $labels.instance }} will be full within four hours."

      - alert: BsfgAppendsRefused
        expr: increase(bsfg_append_failures_total{code!~"storage_failed|stream_full"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing a producer's facts ({{ $labels.code }})."

      - alert: BsfgSlowAppends
        expr: histogram_quantile(0.99, rate(bsfg_append_latency_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Appends on {{ $labels.instance }} take over a second; look at its disk or database."
