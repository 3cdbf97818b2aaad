# promtool test rules rules-test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a failure has to last
    interval: 1m
    input_series:
      - {series: 'bootunit_unit_phase{instance="n1",unit="a",phase="Failed"}', values: 0 1x10 0}
      - {series: 'bootunit_unit_phase{instance="n1",unit="b",phase="Failed"}', values: 0 1 1 0x9}
      - {series: 'bootunit_unit_phase{instance="n1",unit="b",phase="Applied"}', values: 1 0 0 1x9}
    alert_rule_test:
      - {eval_time: 2m, alertname: BootunitUnitFailed}
      - eval_time: 7m
        alertname: BootunitUnitFailed
        exp_alerts:
          - exp_labels: {instance: n1, unit: a, phase: Failed, severity: warning}
            exp_annotations:
              summary: Unit a fails on n1.
              description: "`bootunit status --cluster --unit a` has the cause."
      - {eval_time: 12m, alertname: BootunitUnitFailed}
  - name: a rollback counts while it stands, and for a while if it was mended at once
    interval: 1m
    input_series:
      - {series: 'bootunit_unit_phase{instance="n1",unit="a",phase="RolledBack"}', values: 0 0 1x40}
      - {series: 'bootunit_rollbacks_total{instance="n1",unit="a"}', values: 0 0 1x40}
      - {series: 'bootunit_unit_phase{instance="n2",unit="a",phase="RolledBack"}', values: 0x42}
      - {series: 'bootunit_rollbacks_total{instance="n2",unit="a"}', values: 0 0 1x40}
    alert_rule_test:
      - {eval_time: 1m, alertname: BootunitRolledBack}
      - eval_time: 3m
        alertname: BootunitRolledBack
        exp_alerts:
          - &standing
            exp_labels: {instance: n1, unit: a, severity: warning}
            exp_annotations:
              summary: n1 has undone an edit of Unit a.
              description: "`bootunit status --cluster --unit a` has the cause."
          - exp_labels: {instance: n2, unit: a, severity: warning}
            exp_annotations:
              summary: n2 has undone an edit of Unit a.
              description: "`bootunit status --cluster --unit a` has the cause."
      - {eval_time: 40m, alertname: BootunitRolledBack, exp_alerts: [*standing]}
  - name: contact is lost once its time stands still
    interval: 1m
    input_series:
      - {series: 'bootunit_last_contact_timestamp_seconds{instance="n1"}', values: 0+60x20}
      - {series: 'bootunit_last_contact_timestamp_seconds{instance="n2"}', values: 0 60x19}
      - {series: 'up{instance="n1"}', values: 1x20}
      - {series: 'up{instance="n2"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: BootunitLostContact}
      - eval_time: 13m
        alertname: BootunitLostContact
        exp_alerts:
          - exp_labels: {instance: n2, severity: warning}
            exp_annotations:
              summary: No edit reaches n2.
              description: bootunit-watch is stopped there, or can't reach the API server. Run `bootunit doctor` on it.
  - name: so it is once the metric has gone, unless the node has gone too
    interval: 1m
    input_series:
      - {series: 'bootunit_last_contact_timestamp_seconds{instance="n1"}', values: 0 60 stale}
      - {series: 'bootunit_last_contact_timestamp_seconds{instance="n2"}', values: 0 60 stale}
      - {series: 'up{instance="n1"}', values: 1x20}
      - {series: 'up{instance="n2"}', values: 1 1 stale}
    alert_rule_test:
      - eval_time: 13m
        alertname: BootunitLostContact
        exp_alerts:
          - exp_labels: {instance: n1, severity: warning}
            exp_annotations:
              summary: No edit reaches n1.
              description: bootunit-watch is stopped there, or can't reach the API server. Run `bootunit doctor` on it.
