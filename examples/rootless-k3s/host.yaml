# What rootless k3s needs of the host, and only root can do.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: rootless-k3s-host
spec:
  files:
    # By default a user's manager may not limit CPU sets or I/O, nor before systemd 252 CPU time.
    # A manager that is already running takes this up when it is restarted.
    - path: /etc/systemd/system/user@.service.d/50-delegate.conf
      content: |
        [Service]
        Delegate=cpu cpuset io memory pids
  # A user namespace can't load modules.
  kernelModules: [br_netfilter, fuse, ip_tables, iptable_nat, overlay, tun, veth, vxlan]
  sysctl:
    net.ipv4.ip_forward: "1"
    # For an ingress on ports 80 and 443.
    net.ipv4.ip_unprivileged_port_start: "80"
