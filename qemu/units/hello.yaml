# A service with its config, and a kernel setting: what the demo and the boot tests pull.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: hello
spec:
  unit:
    path: /etc/systemd/system/hello.service
    definition: |
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/cp /etc/hello.conf /run/hello.seen
    config:
      /etc/hello.conf: |
        greeting=hello
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: map-count
spec:
  sysctl:
    vm.max_map_count: "262144"
