# Does what Typhoon's Butane config for a Flatcar worker on bare metal does.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: no-reboots}
spec:
  unit: {path: /usr/lib/systemd/system/locksmithd.service, mask: true}
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: kubelet}
spec:
  unit:
    path: /etc/systemd/system/kubelet.path
    definition: "[Path]\nPathExists=/etc/kubernetes/kubeconfig\n"
    config:
      /etc/kubernetes/kubelet.yaml: "kind: KubeletConfiguration\n"
      /etc/systemd/system/kubelet.service: |
        [Unit]
        Requires=docker.service
        After=docker.service
        [Service]
        ExecStart=/bin/sh -c 'cat /etc/kubernetes/* >/run/kubelet-read; exec sleep infinity'
  files:
    - {path: /etc/kubernetes, directory: true, mode: "0755"}
