# Changes a setting of kubeadm's or minikube's kubelet, on one node first.
# A node whose kubelet isn't healthy within two minutes goes back, and no other takes the edit.
# Edit: maxPods
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: kubelet-max-pods
spec:
  files:
    # Merged, because kubeadm writes this file anew at each upgrade.
    - path: /var/lib/kubelet/config.yaml
      strategy: MergeYaml
      content: |
        maxPods: 200
  restart: [kubelet.service]
  startupProbe:
    httpGet: {port: 10248, path: /healthz}
    periodSeconds: 2
    failureThreshold: 60
  minReadySeconds: 30
  reportLogs: true
