# Trims the journal each night. If a run fails, so does the Unit.
# Edit: OnCalendar= and ExecStart=
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: nightly
spec:
  unit:
    path: /etc/systemd/system/trim-journal.timer
    definition: |
      [Timer]
      OnCalendar=*-*-* 03:00
      RandomizedDelaySec=30min
    config:
      /etc/systemd/system/trim-journal.service: |
        [Service]
        Type=oneshot
        ExecStart=journalctl --rotate --vacuum-time=14d
