# An nftables firewall in a table of its own, beside those of kube-proxy and the network plugin.
# An edit that cuts the node off from the API server is undone by the node itself.
# It needs nft. minikube's ISO has none, so there it fails and says so.
# Edit: the ports, and add those of your network plugin and, on a control plane, 6443 and etcd's.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: firewall
spec:
  unit:
    path: /etc/systemd/system/firewall.service
    # A reload swaps the rules in one step, so the node is never open in between.
    onChange: Reload
    definition: |
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      ExecStart=/usr/sbin/nft -f /etc/firewall.nft
      ExecReload=/usr/sbin/nft -f /etc/firewall.nft
      # Without this, taking the Unit off the node would leave its rules in the kernel.
      ExecStop=/usr/sbin/nft delete table inet firewall
    config:
      /etc/firewall.nft: |
        add table inet firewall
        delete table inet firewall
        table inet firewall {
          chain input {
            type filter hook input priority filter; policy drop;
            ct state established,related accept
            iif lo accept
            meta l4proto { icmp, ipv6-icmp } accept
            udp dport { 68, 546 } accept
            tcp dport { 22, 10250, 10256, 30000-32767 } accept
          }
        }
  validate: [/usr/sbin/nft, --check, -f, /etc/firewall.nft]
  reportLogs: true
  rollout: {maxParallel: 1}
