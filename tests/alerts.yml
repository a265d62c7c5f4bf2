rule_files: [../deploy/prometheus/alerts.yml]

tests:
  - name: a leader that goes away is noticed, whether or not anything is still scraped
    interval: 1m
    input_series:
      - { series: 'apportion_leader{instance="a"}', values: 1x5 stale }
    alert_rule_test:
      - { eval_time: 5m, alertname: ApportionHasNoLeader, exp_alerts: [] }
      - eval_time: 8m
        alertname: ApportionHasNoLeader
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No coordinator leads. Running jobs go on, and nothing new is granted." }

  - name: only a tenant that waits below its guarantee is owed anything
    interval: 1m
    input_series:
      - { series: 'apportion_used{tenant="owed", resource="cores"}', values: 1x20 }
      - { series: 'apportion_used{tenant="borrowing", resource="cores"}', values: 9x20 }
      - { series: 'apportion_guaranteed{tenant="owed", resource="cores"}', values: 4x20 }
      - { series: 'apportion_guaranteed{tenant="borrowing", resource="cores"}', values: 4x20 }
      - { series: 'apportion_waiting{tenant="owed", reason="hand_over"}', values: 1x20 }
      - { series: 'apportion_waiting{tenant="borrowing", reason="cluster_full"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 15m
        alertname: ApportionGuaranteeIsUnmet
        exp_alerts:
          - exp_labels: { severity: warning, tenant: owed }
            exp_annotations: { summary: Tenant owed waits while it is below its guarantee. }

  - name: overshoot that lasts names its tenant, and not the cluster
    interval: 1m
    input_series:
      - { series: 'apportion_overshoot{tenant="/", resource="cores"}', values: 3x20 }
      - { series: 'apportion_overshoot{tenant="greedy", resource="cores"}', values: 3x20 }
      - { series: 'apportion_overshoot{tenant="late", resource="cores"}', values: 0x8 1 0x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: ApportionHasOvershoot
        exp_alerts:
          - exp_labels: { severity: warning, tenant: greedy }
            exp_annotations:
              summary: Tenant greedy holds capacity that no cap admitted. `apportion status` names the application.
