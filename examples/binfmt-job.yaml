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
  job: {kind: Job, namespace: kube-system, name: binfmt}
