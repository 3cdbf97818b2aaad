apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: search-domain}
spec:
  files:
    - path: /etc/systemd/resolved.conf.d/search.conf
      content: |
        [Resolve]
        Domains=corp.invalid
  restart: [systemd-resolved.service]
