apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: early}
spec:
  files:
    - path: /etc/modules-load.d/early.conf
      content: "# for the sysctl\nbr_netfilter\n"
    - path: /etc/sysctl.d/early.conf
      content: |
        net.bridge.bridge-nf-filter-vlan-tagged = 1
        vm.swappiness = 11
    - path: /etc/binfmt.d/early.conf
      content: ":early:E::one::/bin/cat:\n"
    - path: /etc/sysusers.d/early.conf
      content: "g disks 1234\n"
    - path: /etc/udev/rules.d/90-early.rules
      content: |
        ACTION=="add", SUBSYSTEM=="block", KERNEL=="vda", GROUP="disks", SYMLINK+="one"
    - path: /etc/fstab
      strategy: Append
      content: "/dev/vda /var/again ext4 defaults 0 0\n"
