# Points the node's own systemd-timesyncd at your time servers.
# Edit: NTP=
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: ntp
spec:
  unit:
    # With no definition, the host's unit is started, and restarted when this config changes.
    path: /usr/lib/systemd/system/systemd-timesyncd.service
    config:
      /etc/systemd/timesyncd.conf.d/50-servers.conf: |
        [Time]
        NTP=ntp.example.invalid
        FallbackNTP=
