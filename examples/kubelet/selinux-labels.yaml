# Where SELinux is on, lets a network plugin's container write its config and its programs.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: selinux-labels
spec:
  files:
    - {path: /etc/cni, directory: true}
    - {path: /opt/cni, directory: true}
  unit:
    path: /etc/systemd/system/selinux-labels.service
    definition: |
      [Unit]
      Description=Label the CNI directories for containers
      ConditionSecurity=selinux
      Before=kubelet.service

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=chcon -R -t container_file_t /etc/cni /opt/cni
