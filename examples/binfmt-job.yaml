# Runs other architectures' containers, with emulators that a Job installs on each node at each boot.
# After `kubectl apply`, let the nodes run it:
#   bootunit allow-job kube-system/binfmt
apiVersion: batch/v1
kind: Job
metadata:
  name: binfmt
  namespace: kube-system
spec:
  # Only a template: each node runs a copy of its own.
  suspend: true
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - operator: Exists
      containers:
        - name: binfmt
          # This runs as root on every node: pin it by digest.
          image: tonistiigi/binfmt
          args: [--install, all]
          securityContext: {privileged: true}
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: binfmt
spec:
  # The kernel drops its handlers with the last mount of binfmt_misc, which must not be the Pod's.
  unit:
    path: /etc/systemd/system/binfmt-mount.service
    definition: |
      [Unit]
      Description=Keep binfmt_misc mounted
      ConditionVirtualization=!container

      [Service]
      Type=oneshot
      WorkingDirectory=/proc/sys/fs
      ExecStart=/bin/sh -c '[ -e binfmt_misc/register ] || mount -t binfmt_misc binfmt_misc binfmt_misc'
  job: {kind: Job, namespace: kube-system, name: binfmt}
