# Reserves 2 MiB huge pages before kubelet counts them, and frees them when the Unit goes.
# Edit: PAGES=
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: huge-pages
spec:
  unit:
    path: /etc/systemd/system/huge-pages.service
    definition: |
      [Unit]
      Description=Reserve huge pages
      Before=kubelet.service

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      Environment=PAGES=64
      ExecStart=/usr/local/libexec/huge-pages ${PAGES}
      # Unlike ExecStop=, this runs after a failed start too.
      ExecStopPost=/usr/local/libexec/huge-pages 0
  files:
    - path: /usr/local/libexec/huge-pages
      mode: "0755"
      content: |
        #!/bin/sh
        set -eu
        pool=/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages
        spare=$(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo)
        # Asked for too many, the kernel takes all the memory that it can, and reports no error.
        [ $((($1 - $(cat $pool)) * 2048)) -ge "$spare" ] || echo "$1" >$pool
        [ "$(cat $pool)" -ge "$1" ] || { echo "no room for $1 pages" >&2; exit 1; }
  # kubelet counts them only when it starts.
  restart: [kubelet.service]
  rollout: {maxParallel: 2}
