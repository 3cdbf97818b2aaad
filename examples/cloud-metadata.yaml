# Takes the hostname and a cloud config from a metadata service, before kubelet registers.
# It has no default address, and selects only the nodes that you label:
#   kubectl label node NAME bootunit.dev/cloud-metadata=true
# For a node that has not joined yet, put the label in its config's `nodeLabels`.
# Edit: METADATA_URL, and the paths and header that your cloud uses.
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: cloud-metadata
spec:
  nodeLabelSelector:
    matchLabels: {bootunit.dev/cloud-metadata: "true"}
  # A kubelet that starts first registers under the wrong name.
  required: true
  unit:
    path: /etc/systemd/system/cloud-metadata.service
    definition: |
      [Unit]
      Description=Take the hostname and cloud config from the metadata service
      After=network.target
      Before=kubelet.service

      [Service]
      Type=oneshot
      RemainAfterExit=yes
      EnvironmentFile=/etc/default/cloud-metadata
      RuntimeDirectory=cloud-metadata
      ExecStart=/usr/local/libexec/cloud-metadata
    config:
      /etc/default/cloud-metadata: |
        METADATA_URL=
        METADATA_HEADER=
        HOSTNAME_PATH=latest/meta-data/hostname
        ZONE_PATH=latest/meta-data/placement/availability-zone
  files:
    - path: /usr/local/libexec/cloud-metadata
      mode: "0755"
      content: |
        #!/bin/sh
        set -eu
        : "${METADATA_URL:?set it in the Unit cloud-metadata}"
        ask() {
            answer=$(curl -fsS --noproxy '*' --max-time 5 -H "$METADATA_HEADER" "${METADATA_URL%/}/$1") || exit
            case $answer in
                '' | -* | *[!A-Za-z0-9.-]*) echo "$1: the answer is no name" >&2; exit 1 ;;
            esac
            echo "$answer"
        }
        name=$(ask "$HOSTNAME_PATH")
        zone=$(ask "$ZONE_PATH")
        printf '[Global]\nZone=%s\n' "$zone" >/run/cloud-metadata/cloud.conf
        hostname "$name"
    - path: /etc/kubernetes/cloud.conf
      symlink: /run/cloud-metadata/cloud.conf
