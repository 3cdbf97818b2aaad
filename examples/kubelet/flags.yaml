# Gives a kubeadm node's kubelet the cgroup driver and the resolv.conf that suit that node.
# minikube sets both itself, and its kubelet has another command line, so this fails there.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: kubelet-flags
spec:
  files:
    # After kubeadm's 10-kubeadm.conf, whose variables it keeps. KUBELET_EXTRA_ARGS still wins.
    - path: /etc/systemd/system/kubelet.service.d/50-node-flags.conf
      content: |
        [Service]
        # The defaults are for a boot with bootunit.off.
        Environment=BOOTUNIT_CGROUP_DRIVER=systemd BOOTUNIT_RESOLV_CONF=/etc/resolv.conf
        EnvironmentFile=-/run/bootunit/node.env
        ExecStart=
        ExecStart=/usr/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS \
            --cgroup-driver=${BOOTUNIT_CGROUP_DRIVER} --resolv-conf=${BOOTUNIT_RESOLV_CONF} \
            $KUBELET_EXTRA_ARGS
  validate:
    - sh
    - -c
    - |
      systemctl cat kubelet.service | grep -q KUBELET_CONFIG_ARGS= && exit
      echo "this kubelet doesn't have kubeadm's 10-kubeadm.conf, whose variables this Unit needs"
      exit 1
  reportLogs: true
  restart: [kubelet.service]
  rollout: {maxParallel: 2}
