# Pulls Docker Hub's images through your mirror, with containerd.
# Edit: the mirror's address. For a config.toml of version 3, give that version, and write
# io.containerd.cri.v1.images for the plugin's name.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: containerd-mirror
spec:
  files:
    # Merged, because minikube and most installers edit this file too.
    - path: /etc/containerd/config.toml
      strategy: MergeToml
      content: |
        version = 2
        [plugins."io.containerd.grpc.v1.cri".registry]
        config_path = "/etc/containerd/certs.d"
    - path: /etc/containerd/certs.d/docker.io/hosts.toml
      content: |
        [host."https://mirror.example.invalid"]
        capabilities = ["pull", "resolve"]
  # containerd 1.x drops this file's whole CRI table if a file in its `imports` has one too.
  validate:
    - sh
    - -ec
    - |
      config=$(containerd config dump)
      echo "$config" | grep -q "config_path = ./etc/containerd/certs.d" && exit
      echo "containerd ignores config.toml's CRI table, since an imported file has one: merge into that file"
      exit 1
  reportLogs: true
  restart: [containerd.service]
  rollout: {maxParallel: 2}
