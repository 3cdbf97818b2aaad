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
    # It has to use kubelet's cgroup driver, so no one value of SystemdCgroup suits every node.
    - path: /usr/local/bin/crun-for-containerd
      mode: "0755"
      content: |
        #!/bin/sh
        . /run/bootunit/node.env
        [ "$BOOTUNIT_CGROUP_DRIVER" = cgroupfs ] || set -- --systemd-cgroup "$@"
        exec /usr/local/bin/crun "$@"
    - path: /etc/containerd/config.toml
      strategy: MergeToml
      content: |
        version = 2
        # On containerd 1.x this table replaces the built-in one, so it has to name runc too.
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
        runtime_type = "io.containerd.runc.v2"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun.options]
        BinaryName = "/usr/local/bin/crun-for-containerd"
  # containerd 1.x drops this file's whole CRI table if a file in its `imports` has one too.
  validate:
    - sh
    - -ec
    - |
      /usr/local/bin/crun --version
      config=$(containerd config dump)
      echo "$config" | grep -q crun-for-containerd && exit
      echo "containerd ignores config.toml's CRI table, since an imported file has one: merge into that file"
      exit 1
  reportLogs: true
  restart: [containerd.service]
  rollout: {maxParallel: 2}
