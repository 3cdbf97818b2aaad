# Makes `iptables` use the backend, legacy or nft, that holds the node's rules: rules in one
# can't be seen from the other. /usr/local/sbin comes first on every service's PATH.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: iptables-mode
spec:
  files:
    - path: /usr/local/sbin/iptables
      mode: "0755"
      content: |
        #!/bin/sh
        [ -r /run/bootunit/node.env ] && . /run/bootunit/node.env
        backend=/usr/sbin/xtables-${BOOTUNIT_IPTABLES_MODE-}-multi
        [ -x "$backend" ] && exec "$backend" "${0##*/}" "$@"
        exec "/usr/sbin/${0##*/}" "$@"
    - {path: /usr/local/sbin/iptables-restore, symlink: iptables}
    - {path: /usr/local/sbin/iptables-save, symlink: iptables}
    - {path: /usr/local/sbin/ip6tables, symlink: iptables}
    - {path: /usr/local/sbin/ip6tables-restore, symlink: iptables}
    - {path: /usr/local/sbin/ip6tables-save, symlink: iptables}
