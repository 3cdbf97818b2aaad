# Runs cri-dockerd with no sleep before kubelet. systemd opens the socket at once, and kubelet's
# first call waits in it until cri-dockerd answers. minikube sets up its own cri-dockerd.
# kubelet needs --container-runtime-endpoint=unix:///run/cri-dockerd.sock
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: cri-dockerd
spec:
  unit:
    path: /etc/systemd/system/cri-docker.socket
    definition: |
      [Unit]
      Description=Socket of cri-dockerd
      Before=kubelet.service

      [Socket]
      ListenStream=/run/cri-dockerd.sock
      SocketMode=0600
  files:
    - path: /etc/systemd/system/cri-docker.service
      content: |
        [Unit]
        Description=CRI for Docker
        Wants=docker.service
        After=docker.service
        # It stops and restarts with its socket, so it follows this Unit's edits and removal.
        Requires=cri-docker.socket

        [Service]
        Type=notify
        ExecStart=cri-dockerd --container-runtime-endpoint fd://
        Restart=always
        RestartSec=2s
        Delegate=yes
  rollout: {maxParallel: 2}
