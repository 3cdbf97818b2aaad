# Adds crun to containerd, for the Pods of a RuntimeClass whose handler is `crun`.
# Edit: the URL, and its SHA-256 as `sha256sum` prints it. For a config.toml of version 3, give
# that version, and write io.containerd.cri.v1.runtime for the plugin's name.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: extra-runtime
spec:
  # The program is for one architecture. Give another its own Unit.
  nodeLabelSelector:
    matchLabels: {kubernetes.io/arch: amd64}
  files:
    - path: /usr/local/bin/crun
      url: https://files.example.invalid/crun-linux-amd64
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      mode: "0755"
    - path: /etc/containerd/config.toml
      strategy: MergeToml
      content: |
        version = 2
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
        runtime_type = "io.containerd.runc.v2"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun.options]
        BinaryName = "/usr/local/bin/crun"
        SystemdCgroup = true
  validate: [/usr/local/bin/crun, --version]
  restart: [containerd.service]
  rollout: {maxParallel: 2}
