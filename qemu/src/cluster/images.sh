#!/bin/bash
# Writes the cluster's container images into the current directory, as `docker save` would. Each is
# one program on a layer with busybox and iptables. The kube-* programs are in that directory.
# Usage: images.sh DEBIAN ETCD KINDNET_SCRIPT NAME...
set -euo pipefail
debian=$1 etcd=$2 kindnet=$3
shift 3

mkdir -p base/{bin,tmp,usr/lib/x86_64-linux-gnu,usr/local/bin,usr/sbin,lib64}
cp "$debian/bin/busybox" base/bin
for applet in $(base/bin/busybox --list); do [ "$applet" = busybox ] || ln -s busybox "base/bin/$applet"; done
cp -a "$debian"/lib/x86_64-linux-gnu/{ld-linux*,libc.so*,libm.so*,libresolv.so*} \
    "$debian"/usr/lib/x86_64-linux-gnu/{xtables,libip[46]tc.so*,libxtables.so*} base/usr/lib/x86_64-linux-gnu
ln -s ../usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 base/lib64
cp "$debian/usr/sbin/xtables-legacy-multi" base/usr/sbin
for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-legacy-multi "base/usr/sbin/$name"; done
tar -C base -cf base.tar .

script() { printf '#!/bin/sh\n%s\n' "$2" >"top/$1" && chmod +x "top/$1"; }
digest() { sha256sum "$1" | cut -c-64; }

for name; do
    program=${name##*/}
    program=${program%:*}
    rm -rf top
    mkdir -p top/usr/local/bin
    script main 'trap exit TERM; sleep inf & wait'
    case $program in
    kube-*) mv "$program" top/usr/local/bin ;;
    etcd)
        # kubeadm gives the flags of etcd 3.6, and Debian has 3.5.
        cp "$etcd" top/etcd
        # shellcheck disable=SC2016 # it is the wrapper's text
        script usr/local/bin/etcd 'exec /etcd $(printf "%s\n" "$@" | sed "/^--feature-gates/d; s/^--watch-progress/--experimental-watch-progress/")'
        ;;
    coredns)
        touch top/health top/ready
        script main 'httpd -p 8080; httpd -p 8181; trap exit TERM; sleep inf & wait'
        ;;
    kindnetd) script main "$kindnet" ;;
    storage-provisioner) cp top/main top/storage-provisioner ;;
    esac
    echo "$name" >top/name
    tar -C top -cf top.tar .
    printf '{"architecture": "amd64", "os": "linux",
        "config": {"Entrypoint": ["/main"], "Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:%s", "sha256:%s"]}}' "$(digest base.tar)" "$(digest top.tar)" >config.json
    printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["base.tar", "top.tar"]}]' "$name" >manifest.json
    tar -cf "${name//[\/:]/_}.image" manifest.json config.json base.tar top.tar
done
rm -r base top ./*.tar ./*.json
