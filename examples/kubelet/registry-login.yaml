# Logs every node's kubelet in to a private registry, so that Pods need no imagePullSecrets. First:
#   kubectl -n bootunit-system create secret docker-registry registry-login \
#       --docker-server=HOST --docker-username=USER --docker-password=PASSWORD
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: registry-login
spec:
  files:
    # kubelet reads this again every few minutes, so it needs no restart. Its mode is 0600.
    - path: /var/lib/kubelet/config.json
      secretKeyRef: {name: registry-login, key: .dockerconfigjson}
