# Alerts on the metrics that node-exporter reads from /run/bootunit/metrics.
groups:
  - name: bootunit
    rules:
      - alert: BootunitUnitFailed
        expr: bootunit_unit_phase{phase="Failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Unit {{ $labels.unit }} fails on {{ $labels.instance }}.
          description: "`bootunit status --cluster --unit {{ $labels.unit }}` has the cause."
      # The counter catches one that was mended between two scrapes.
      - alert: BootunitRolledBack
        expr: >-
          max without (phase) (bootunit_unit_phase{phase="RolledBack"} == 1)
          or increase(bootunit_rollbacks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has undone an edit of Unit {{ $labels.unit }}."
          description: "`bootunit status --cluster --unit {{ $labels.unit }}` has the cause."
      # The file is gone in a boot in which bootunit-watch never starts, so this looks back a day.
      - alert: BootunitLostContact
        expr: >-
          time() - max_over_time(bootunit_last_contact_timestamp_seconds[1d]) > 300
          and on (instance) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No edit reaches {{ $labels.instance }}.
          description: bootunit-watch is stopped there, or can't reach the API server. Run `bootunit doctor` on it.
