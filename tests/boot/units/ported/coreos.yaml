# Does what Typhoon's Butane config for a Fedora CoreOS worker on AWS does.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: containerd}
spec:
  unit:
    path: /usr/lib/systemd/system/containerd.service
    config: {/etc/containerd/config.toml: "version = 2\n# ported\n"}
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: no-docker}
spec:
  unit: {path: /usr/lib/systemd/system/docker.service, mask: true}
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: kubelet}
spec:
  unit:
    path: /etc/systemd/system/kubelet.service
    definition: |
      [Service]
      ExecStart=/bin/sh -c 'cat /etc/kubernetes/* >/run/kubelet-read; exec sleep infinity'
  files:
    - {path: /etc/kubernetes, directory: true}
    - {path: /etc/kubernetes/kubeconfig, mode: "0644", content: "kind: Config\n"}
    - {path: /etc/kubernetes/kubelet.yaml, mode: "0644", content: "kind: KubeletConfiguration\n"}
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: tuning}
spec:
  files:
    - {path: /etc/sysctl.d/no-rp-filter.conf, content: "net.ipv4.conf.*.rp_filter = 0\n"}
    - path: /etc/systemd/network/10-overlay.link
      content: "[Match]\nOriginalName=flannel*\n[Link]\nMACAddressPolicy=none\nAlias=ported\n"
    - path: /etc/systemd/system.conf.d/counting.conf
      content: "[Manager]\nDefaultBlockIOAccounting=yes\n"
