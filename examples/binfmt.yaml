# Runs aarch64 programs and containers on x86_64 nodes whose image has a static QEMU.
# On an image without one, such as minikube's, it fails and says so: use binfmt-job.yaml there.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: binfmt-aarch64
spec:
  nodeLabelSelector:
    matchLabels: {kubernetes.io/arch: amd64}
  unit:
    path: /etc/systemd/system/binfmt-aarch64.service
    definition: |
      [Unit]
      Description=Register QEMU for aarch64 programs
      Before=kubelet.service

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      WorkingDirectory=/proc/sys/fs
      ExecStart=/bin/sh -c '[ -e binfmt_misc/register ] || mount -t binfmt_misc binfmt_misc binfmt_misc'
      ExecStart=/bin/sh -c '[ -e binfmt_misc/bootunit-aarch64 ] || cat /etc/binfmt-aarch64.rule >binfmt_misc/register'
      ExecStop=/bin/sh -c 'echo -1 >binfmt_misc/bootunit-aarch64'
    config:
      # A 64-bit ELF header of an executable or a PIE (type 2 or 3), for machine 0xb7.
      # The F flag opens QEMU now, so that it is found from inside a container too.
      /etc/binfmt-aarch64.rule: |
        :bootunit-aarch64:M::\x7fELF\x02\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00:\xff\xff\xff\xff\xff\xff\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xfe\xff\xff\xff:/usr/bin/qemu-aarch64-static:F
  validate: [/usr/bin/qemu-aarch64-static, --version]
