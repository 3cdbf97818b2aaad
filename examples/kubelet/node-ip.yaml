# Has each kubeadm node's kubelet register with that node's address on the cluster's network.
# It takes over the file of KUBELET_EXTRA_ARGS, so put your other flags here too. minikube's
# kubelet doesn't read that file, so this fails there.
# Edit: the network, or an interface's name. On Fedora and its kin, the path is /etc/sysconfig/kubelet,
# in both places.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: kubelet-node-ip
spec:
  vars:
    IP: {addressOf: 192.0.2.0/24}
  files:
    - path: /etc/default/kubelet
      content: |
        KUBELET_EXTRA_ARGS=--node-ip=$(IP)
  validate:
    - sh
    - -c
    - |
      systemctl show -p EnvironmentFiles kubelet.service | grep -q /etc/default/kubelet && exit
      echo "this kubelet doesn't read /etc/default/kubelet"
      exit 1
  reportLogs: true
  restart: [kubelet.service]
  rollout: {maxParallel: 2}
