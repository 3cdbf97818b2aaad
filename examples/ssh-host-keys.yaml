# Gives each node its own SSH host key, which outlives a reboot and which no other node can read.
# First make the namespace node-keys, and then for each node, here n1:
#   ssh-keygen -q -t ed25519 -N '' -f n1
#   kubectl -n node-keys create secret generic host-n1 --from-file=private=n1
#   kubectl -n node-keys create role host-n1 --verb=get --resource=secrets --resource-name=host-n1
#   kubectl -n node-keys create rolebinding host-n1 --role=host-n1 --user=system:node:n1
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: ssh-host-keys
spec:
  vars:
    KEY: {secretKeyRef: {namespace: node-keys, name: host-$(NODE_NAME), key: private}}
  files:
    # A value loses its last newline, which a key needs.
    - path: /etc/ssh/node_host_key
      content: |
        $(KEY)
    - path: /etc/ssh/sshd_config.d/05-host-key.conf
      content: |
        HostKey /etc/ssh/node_host_key
    # Debian and Fedora have this line already. minikube's ISO lacks it.
    - path: /etc/ssh/sshd_config
      strategy: Append
      content: |
        Include /etc/ssh/sshd_config.d/*.conf
  restart: [ssh.service, sshd.service]
  validate: [ssh-keygen, -y, -f, /etc/ssh/node_host_key]
