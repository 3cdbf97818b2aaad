#!/bin/sh
# A boot script that pulls the same Units from the same server as bootunit.
set -e
curl -sSf --cacert /etc/bootunit/ca.crt --oauth2-bearer "$(cat /etc/bootunit/token)" "$1" |
    jq -r '.items[].spec.unit | .config + {(.path): .definition}
        | to_entries[] | "\(.key) \(.value | @base64)"' |
    while read -r path content; do
        mkdir -p "${path%/*}"
        echo "$content" | base64 -d >"$path"
    done
exec /var/bench/start
