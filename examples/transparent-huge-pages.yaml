# Turns transparent huge pages off, as many databases ask. The kernel's own choice is back when
# the Unit goes.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: transparent-huge-pages
spec:
  sysfs:
    /sys/kernel/mm/transparent_hugepage/enabled: never
    /sys/kernel/mm/transparent_hugepage/defrag: never
