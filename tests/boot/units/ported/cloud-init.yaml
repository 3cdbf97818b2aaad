# Does what the cloud-config for a kubeadm node in andymelichar/proxmox-homelab does.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: host}
spec:
  files:
    - {path: /etc/hosts, strategy: Append, content: "127.0.1.1 ported\n"}
    - {path: /etc/sudoers.d/ops, mode: "0440", content: "ops ALL=(ALL) NOPASSWD: ALL\n"}
    - {path: /etc/modules-load.d/pods.conf, content: "br_netfilter\noverlay\n"}
    - path: /etc/sysctl.d/pods.conf
      content: |
        net.ipv4.ip_forward = 1
        net.bridge.bridge-nf-call-ip*tables = 1
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: commands}
spec:
  unit:
    path: /etc/systemd/system/commands.service
    definition: |
      [Unit]
      ConditionPathExists=!/var/lib/commands-done
      [Service]
      Type=oneshot
      ExecStart=swapoff --all
      ExecStart=touch /var/lib/commands-done
