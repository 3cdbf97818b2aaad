# Adds a user who logs in with an SSH key. It works on a read-only root too.
# Edit: the name, the id and the key.
# The account has no password, so sshd needs `UsePAM yes`, as Debian's and Fedora's have.
# The key goes with the Unit. The account and its home stay, for as long as the root does.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: user-ops
spec:
  files:
    - path: /etc/sysusers.d/ops.conf
      content: |
        u ops 1500 "Operator" /home/ops /bin/sh
    - path: /etc/tmpfiles.d/ops.conf
      content: |
        d /home/ops 0750 ops ops
    - path: /home/ops/.ssh/authorized_keys
      owner: ops
      group: ops
      mode: "0600"
      content: |
        ssh-ed25519 YOUR-KEY
