# Pulls Docker Hub's images through your mirror, with Docker or containerd.
# Edit: the mirror's address, twice.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: registry-mirror
spec:
  files:
    # Merged, because minikube and most installers write this file too.
    - path: /etc/docker/daemon.json
      strategy: MergeJson
      content: '{"registry-mirrors": ["https://mirror.example.invalid"]}'
    # containerd reads this at each pull, if its registry `config_path` is /etc/containerd/certs.d.
    - path: /etc/containerd/certs.d/docker.io/hosts.toml
      content: |
        [host."https://mirror.example.invalid"]
        capabilities = ["pull", "resolve"]
  restart: [docker.service]
  rollout: {maxParallel: 2}
