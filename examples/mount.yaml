# Mounts a scratch filesystem, and makes a directory on it. A line that fails is taken back.
# Edit: the line. For a disk, it may be `LABEL=scratch /var/scratch ext4 noatime 0 2`.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: scratch
spec:
  files:
    - path: /etc/fstab
      strategy: Append
      content: |
        tmpfs /var/scratch tmpfs size=64m,nosuid,nodev,mode=0755 0 0
    # This is read once the filesystem is mounted.
    - path: /etc/tmpfiles.d/scratch.conf
      content: |
        d /var/scratch/builds 1777
