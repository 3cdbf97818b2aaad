apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata: {name: replacements}
spec:
  files:
    - {path: /etc/issue, content: "replaced\n"}
    - {path: /usr/local/bin/added, content: "#!/bin/sh\necho added\n", mode: "0755"}
