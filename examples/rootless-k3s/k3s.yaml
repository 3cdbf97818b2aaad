# Runs k3s as an unprivileged user, on a host that has host.yaml and k3s.
# Edit: /home/k3s, twice, to that user's home. Then, as that user:
#   mkdir -p ~/.config/bootunit/units.d && cp k3s.yaml ~/.config/bootunit/units.d
#   systemctl --user enable --now bootunit-watch
#   loginctl enable-linger
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: rootless-k3s
spec:
  scope: User
  unit:
    path: /home/k3s/.config/systemd/user/k3s-rootless.service
    definition: |
      [Unit]
      Description=k3s, rootless

      [Service]
      Type=exec
      # k3s runs iptables and ip, which a user's PATH may lack.
      Environment=PATH=/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin
      ExecStart=/usr/local/bin/k3s server --rootless --config %E/k3s/config.yaml
      # k3s makes the Pods' cgroups below its own.
      Delegate=yes
      TasksMax=infinity
      KillMode=mixed
      Restart=always
      RestartSec=5s
    config:
      /home/k3s/.config/k3s/config.yaml: |
        snapshotter: fuse-overlayfs
