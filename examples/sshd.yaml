# Hardens sshd. A typo never reaches the running server, and one that stops listening is put back.
# Edit: the settings. Outside Debian and Ubuntu, the service is sshd.service.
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
  restart: [ssh.service]
  validate: [/usr/sbin/sshd, -t]
  startupProbe:
    tcpSocket: {port: 22}
    periodSeconds: 2
  reportLogs: true
  rollout: {maxParallel: 1}
