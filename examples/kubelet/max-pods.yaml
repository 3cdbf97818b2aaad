# Changes a setting of kubeadm's kubelet, on one node at a time.
# A node whose kubelet isn't healthy within two minutes goes back, and no other takes the edit.
# Edit: --max-pods
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: kubelet-max-pods
spec:
  files:
    # Not KUBELET_EXTRA_ARGS: kubeadm's packages set that in /etc/default/kubelet or
    # /etc/sysconfig/kubelet, and such a file wins over every Environment=.
    - path: /etc/systemd/system/kubelet.service.d/20-max-pods.conf
      content: |
        [Service]
        Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml --max-pods=200"
  restart: [kubelet.service]
  startupProbe:
    httpGet: {port: 10248, path: /healthz}
    periodSeconds: 2
    failureThreshold: 60
  minReadySeconds: 30
  reportLogs: true
  rollout: {maxParallel: 1}
