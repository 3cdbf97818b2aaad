# Pulls Docker Hub's images through your mirror, with Docker.
# Edit: the mirror's address.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: docker-mirror
spec:
  files:
    # Merged, because minikube and most installers write this file too.
    - path: /etc/docker/daemon.json
      strategy: MergeJson
      content: '{"registry-mirrors": ["https://mirror.example.invalid"]}'
  restart: [docker.service]
  rollout: {maxParallel: 2}
