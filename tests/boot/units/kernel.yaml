apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: bridge}
spec:
  kernelModules: [br_netfilter]
  sysctl:
    # This one exists only once the module is loaded.
    net.bridge.bridge-nf-filter-vlan-tagged: "1"
    net/ipv4/conf/eth0.103/rp_filter: "2"
    net.ipv4.ip_local_port_range: "20000 50000"
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: inotify}
spec:
  unit:
    path: /lib/systemd/system/systemd-sysctl.service
    config:
      /etc/sysctl.d/60-inotify.conf: |
        fs.inotify.max_user_instances = 4321
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: huge-pages}
spec:
  unit:
    path: /etc/systemd/system/huge-pages.service
    # It is slow, and says nothing of kubelet: only bootunit can make kubelet wait.
    definition: |
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/bin/sh -c 'sleep 3; echo 8 >/proc/sys/vm/nr_hugepages'
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: no-such-module}
spec:
  kernelModules: [no_such_module]
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: no-such-sysctl}
spec:
  sysctl: {vm.no_such_sysctl: "1"}
---
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: globs}
spec:
  sysctl:
    net.ipv4.conf.*.arp_ignore: 2
    net.ipv4.conf.eth0.arp_ignore: 1
    -net.ipv4.conf.lo.arp_ignore: ""
    -vm.no_such_optional_sysctl: 1
    -vm.swappiness: refused
  sysfs:
    /sys/class/net/eth0*/tx_queue_len: 77
