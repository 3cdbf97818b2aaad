# On cgroup v1, makes the Pods' parent group in every hierarchy, also in those that kubelet
# doesn't manage. On cgroup v2 it does nothing.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: cgroup-v1
spec:
  unit:
    path: /etc/systemd/system/cgroup-v1.service
    definition: |
      [Unit]
      Description=Make the kubepods group in each cgroup v1 hierarchy
      Before=kubelet.service

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      EnvironmentFile=/run/bootunit/node.env
      ExecStart=/usr/local/libexec/cgroup-v1
  files:
    - path: /usr/local/libexec/cgroup-v1
      mode: "0755"
      content: |
        #!/bin/sh
        set -eu
        [ "$BOOTUNIT_CGROUP_VERSION" = 1 ] || exit 0
        while read -r _ hierarchy type _; do
            [ "$type" != cgroup ] || mkdir -p "$hierarchy/kubepods"
        done </proc/mounts
