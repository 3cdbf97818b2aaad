apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: hostname}
spec:
  unit:
    path: /etc/systemd/system/set-hostname.service
    definition: |
      [Unit]
      Before=kubelet.service
      [Service]
      Type=oneshot
      ExecStart=hostname --file /etc/hostname
    config: {/etc/hostname: "ported\n"}
