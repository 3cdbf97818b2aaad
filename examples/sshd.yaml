# Hardens sshd. A typo never reaches the running server, and one that stops listening is put back.
# Edit: the settings, and the one that `validate` looks for.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: sshd
spec:
  files:
    # sshd takes the first value that it reads, so a low number wins.
    - path: /etc/ssh/sshd_config.d/10-bootunit.conf
      content: |
        PasswordAuthentication no
        MaxAuthTries 3
    # Debian and Fedora have this line at the top already. minikube's ISO lacks it.
    - path: /etc/ssh/sshd_config
      strategy: Append
      content: |
        Include /etc/ssh/sshd_config.d/*.conf
  # Its name differs among distributions. Only one that is running is restarted.
  restart: [ssh.service, sshd.service]
  # Besides a typo, this catches a setting that an earlier line overrules.
  validate:
    - sh
    - -ec
    - |
      settings=$(/usr/sbin/sshd -T)
      echo "$settings" | grep -qx "passwordauthentication no" && exit
      echo "sshd still takes passwords: an earlier line of its config wins"
      exit 1
  startupProbe:
    tcpSocket: {port: 22}
    periodSeconds: 2
  reportLogs: true
  rollout: {maxParallel: 1}
