# What Typhoon's two configs have in common.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: dns}
spec:
  unit:
    path: /etc/systemd/system/has-dns.service
    definition: |
      [Unit]
      Before=kubelet.service
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh -c 'until grep -q ^nameserver /etc/resolv.conf; do sleep 1; done'
  files:
    - path: /etc/systemd/system/kubelet.service.requires/has-dns.service
      symlink: ../has-dns.service
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: host}
spec:
  files:
    - {path: /etc/sysctl.d/watches.conf, content: "fs.inotify.max_user_watches = 16000\n"}
    - {path: /etc/systemd/logind.conf.d/delay.conf, content: "[Login]\nInhibitDelayMaxSec=45\n"}
  restart: [systemd-logind.service]
