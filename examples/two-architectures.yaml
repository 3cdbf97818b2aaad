# Puts a program on x86_64 and on aarch64 nodes. A node takes one Unit, so the two share a path.
# Edit: each URL, and its SHA-256 as `sha256sum` prints it.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: tool-amd64
spec:
  nodeLabelSelector:
    matchLabels: {kubernetes.io/arch: amd64}
  files:
    - path: /usr/local/bin/tool
      url: https://files.example.invalid/tool-linux-amd64
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      mode: "0755"
  validate: [/usr/local/bin/tool, --version]
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: tool-arm64
spec:
  nodeLabelSelector:
    matchLabels: {kubernetes.io/arch: arm64}
  files:
    - path: /usr/local/bin/tool
      url: https://files.example.invalid/tool-linux-arm64
      sha256: "1111111111111111111111111111111111111111111111111111111111111111"
      mode: "0755"
  validate: [/usr/local/bin/tool, --version]
