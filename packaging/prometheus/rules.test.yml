# promtool test rules rules.test.yml
rule_files: [rules.yml]
tests:
  - name: an outage warns of lag and of a filling outbox, and only once they matter
    interval: 1m
    input_series:
      - series: bsfg_replication_lag_seconds{instance="plant", peer="IDMZ"}
        values: 0+60x30
      - series: bsfg_store_buffer_fill_percent{instance="plant", stream="operational", outbox="IDMZ"}
        values: 0+1x30
      - series: bsfg_store_buffer_fill_percent{instance="plant", stream="audit"}
        values: 50+0x30
    alert_rule_test:
      - {eval_time: 10m, alertname: BsfgReplicationLag}
      - eval_time: 20m
        alertname: BsfgReplicationLag
        exp_alerts:
          - exp_labels: {severity: warning, instance: plant, peer: IDMZ}
            exp_annotations: {summary: Facts have waited 20m 0s for IDMZ.}
      - eval_time: 20m
        alertname: BsfgFullWithinFourHours
        exp_alerts:
          - exp_labels: {severity: warning, instance: plant, stream: operational, outbox: IDMZ}
            exp_annotations: {summary: A log of the operational stream on plant will be full within four hours.}

  - name: a gap is critical at once, and a quarantine is a warning
    interval: 1m
    input_series:
      - {series: 'bsfg_alerts{instance="dmz", code="gap"}', values: 1+0x10}
      - {series: 'bsfg_alerts{instance="dmz", code="quarantined"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 0m
        alertname: BsfgHistoryBroken
        exp_alerts:
          - exp_labels: {severity: critical, instance: dmz, code: gap}
            exp_annotations: {summary: "dmz may have missed facts (gap); see `bsfg status`."}
      - eval_time: 6m
        alertname: BsfgNeedsAnOperator
        exp_alerts:
          - exp_labels: {severity: warning, instance: dmz, code: quarantined}
            exp_annotations: {summary: "dmz has the alert quarantined; see `bsfg status`."}
