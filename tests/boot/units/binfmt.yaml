apiVersion: batch/v1
kind: Job
metadata: {name: binfmt-register, namespace: default}
spec:
  # Only bootunit's copies run.
  suspend: true
  template:
    spec:
      restartPolicy: Never
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
        - name: register
          image: lab.invalid/busybox:1
          imagePullPolicy: Never
          securityContext: {privileged: true}
          command: [/bin/sh, -ec]
          args:
            - |
              cat /proc/sys/kernel/random/boot_id >>/runs/log
              mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
              echo :lab:E::lab::/bin/cat: >/proc/sys/fs/binfmt_misc/register
          volumeMounts: [{name: runs, mountPath: /runs}]
      volumes: [{name: runs, hostPath: {path: /var/lib/runs, type: DirectoryOrCreate}}]
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: binfmt-register}
spec:
  job: {kind: Job, name: binfmt-register, namespace: default}
