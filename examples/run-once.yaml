# Runs a script once on each node, and not in each boot. It is tried again until it has worked.
# Edit: the script. To have it run once more, give the stamp another name in both places.
# The stamp has to be on a disk: on minikube's ISO, move it from /var/lib to /data.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: run-once
spec:
  unit:
    path: /etc/systemd/system/run-once.service
    definition: |
      [Unit]
      ConditionPathExists=!/var/lib/run-once/done-1

      [Service]
      Type=oneshot
      StateDirectory=run-once
      ExecStart=/usr/local/bin/run-once
      ExecStartPost=touch /var/lib/run-once/done-1
  files:
    - path: /usr/local/bin/run-once
      mode: "0755"
      content: |
        #!/bin/sh -e
        date >>/var/lib/run-once/first-seen
