# Sends the container runtime's pulls through an HTTP proxy.
# Edit: the proxy's address, and your node, Pod and Service networks in NO_PROXY.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: proxy
spec:
  files:
    # If the address has a password, give this file by secretKeyRef.
    - path: /etc/default/runtime-proxy
      content: |
        HTTP_PROXY=http://proxy.example.invalid:3128
        HTTPS_PROXY=http://proxy.example.invalid:3128
        NO_PROXY=localhost,127.0.0.1,10.0.0.0/8,192.168.0.0/16,.svc,.cluster.local,.minikube.internal
    # A drop-in for a runtime that the node doesn't have does nothing.
    - path: /etc/systemd/system/containerd.service.d/50-proxy.conf
      content: |
        [Service]
        EnvironmentFile=/etc/default/runtime-proxy
    - path: /etc/systemd/system/crio.service.d/50-proxy.conf
      content: |
        [Service]
        EnvironmentFile=/etc/default/runtime-proxy
    - path: /etc/systemd/system/docker.service.d/50-proxy.conf
      content: |
        [Service]
        EnvironmentFile=/etc/default/runtime-proxy
  restart: [containerd.service, crio.service, docker.service]
  rollout: {maxParallel: 2}
