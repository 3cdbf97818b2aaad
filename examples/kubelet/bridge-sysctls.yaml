# Lets iptables see bridged traffic, and forwards it, as most network plugins need.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: bridge-sysctls
spec:
  # Loaded first: the net.bridge keys exist only with it.
  kernelModules: [br_netfilter]
  sysctl:
    net.bridge.bridge-nf-call-iptables: "1"
    net.bridge.bridge-nf-call-ip6tables: "1"
    net.ipv4.ip_forward: "1"
