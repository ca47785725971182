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

  - name: a held flow is critical once it has lasted a minute
    interval: 1m
    input_series:
      - {series: 'bsfg_alerts{instance="plant", code="flow_held", peer="Enterprise"}', values: 1+0x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: BsfgFactsHeld}
      - {eval_time: 6m, alertname: BsfgNeedsAnOperator}
      - eval_time: 2m
        alertname: BsfgFactsHeld
        exp_alerts:
          - exp_labels: {severity: critical, instance: plant, code: flow_held, peer: Enterprise}
            exp_annotations: {summary: "Facts between plant and Enterprise cannot get through (flow_held); see `bsfg status`."}

  - name: a zone with no active gateway is critical, and a standby or a takeover is not
    interval: 1m
    input_series:
      - {series: 'bsfg_active{job="bsfg", instance="gw1"}', values: 1 1 0 0 0 0 0 0 0}
      - {series: 'bsfg_active{job="bsfg", instance="gw2"}', values: 0 0 0 1 1 0 0 0 1}
      - {series: 'bsfg_active{job="bsfg", instance="dmz"}', values: 1+0x8}
      - {series: 'bsfg_zone_info{job="bsfg", instance="gw1", zone="Enterprise"}', values: 1+0x8}
      - {series: 'bsfg_zone_info{job="bsfg", instance="gw2", zone="Enterprise"}', values: 1+0x8}
      - {series: 'bsfg_zone_info{job="bsfg", instance="dmz", zone="IDMZ"}', values: 1+0x8}
    alert_rule_test:
      - {eval_time: 1m, alertname: BsfgNoActiveGateway}
      - {eval_time: 2m, alertname: BsfgNoActiveGateway}
      - {eval_time: 3m, alertname: BsfgNoActiveGateway}
      - eval_time: 6m
        alertname: BsfgNoActiveGateway
        exp_alerts:
          - exp_labels: {severity: critical, job: bsfg, zone: Enterprise}
            exp_annotations: {summary: "No gateway serves the zone Enterprise; `bsfg status` on each says why."}
      - {eval_time: 8m, alertname: BsfgNoActiveGateway}

  - name: a database that is down is critical at once, and the zone is reported once
    interval: 1m
    input_series:
      - {series: 'bsfg_active{job="bsfg", instance="gw1"}', values: 0+0x3}
      - {series: 'bsfg_zone_info{job="bsfg", instance="gw1", zone="Enterprise"}', values: 1+0x3}
      - {series: 'bsfg_alerts{job="bsfg", instance="gw1", code="storage_failed"}', values: 1+0x3}
    alert_rule_test:
      - eval_time: 0m
        alertname: BsfgRefusingFacts
        exp_alerts:
          - exp_labels: {severity: critical, job: bsfg, instance: gw1, code: storage_failed}
            exp_annotations: {summary: "gw1 cannot store facts (storage_failed); see `bsfg status`."}
      - eval_time: 2m
        alertname: BsfgNoActiveGateway
        exp_alerts:
          - exp_labels: {severity: critical, job: bsfg, zone: Enterprise}
            exp_annotations: {summary: "No gateway serves the zone Enterprise; `bsfg status` on each says why."}

  - name: gateways that name no zone are reported when none of them is active
    interval: 1m
    input_series:
      - {series: 'bsfg_active{job="bsfg", instance="gw1"}', values: 1 1 1 0 0}
      - {series: 'bsfg_active{job="bsfg", instance="gw2"}', values: 0+0x4}
    alert_rule_test:
      - {eval_time: 2m, alertname: BsfgNoActiveGateway}
      - eval_time: 4m
        alertname: BsfgNoActiveGateway
        exp_alerts:
          - exp_labels: {severity: critical, job: bsfg}
            exp_annotations: {summary: "No gateway serves the zone; `bsfg status` on each says why."}
