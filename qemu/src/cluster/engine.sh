#!/bin/sh
# PID 1 of a Docker engine's namespaces. Its root is the node's image $1, so it sees nothing of the
# host but the lab's cache $2. $3 has Docker's programs, and $4 is for its data and its socket.
set -eu
image=$1 cache=$2 programs=$3 dir=$4
mkdir "$dir/root" "$dir/upper" "$dir/work"
mount -t overlay -o "lowerdir=$image,upperdir=$dir/upper,workdir=$dir/work" overlay "$dir/root"
cd "$dir/root"
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t tmpfs -o mode=755 tmpfs run

# A privileged container gets each device that the engine has.
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

# Mounted anew, a hierarchy shows only the engine's own cgroup and what is below it.
[ -e /sys/fs/cgroup/cgroup.controllers ] || mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
awk '$3 ~ /^cgroup2?$/ && $2 ~ /^\/sys\/fs\/cgroup/ { print $3, $2, $4 }' /proc/self/mounts |
    while read -r type path options; do
        mkdir -p ".$path"
        mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" "$type" ".$path"
    done

mkdir -p ".$cache" old
mount --bind "$cache" ".$cache"
pivot_root . old
export PATH=/usr/sbin:/usr/bin
hash -r
umount -l /old
mount --make-rshared /
/usr/lib/lab/guard

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    # On cgroup v2, a group that hands its controllers down may hold no process.
    mkdir /sys/fs/cgroup/engine
    echo 0 >/sys/fs/cgroup/engine/cgroup.procs
fi
echo "nameserver 127.0.0.1" >/etc/resolv.conf
ln -s "$programs"/usr/sbin/docker* /usr/lib/lab/containerd-2/bin/* /usr/bin
# What the guard can't make read-only, nothing here has the right to change.
exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-sys_resource,-syslog,-audit_control \
    dockerd --host "unix://$dir/docker.sock" --data-root "$dir/data" --storage-driver overlay2 \
    --exec-opt native.cgroupdriver=cgroupfs --default-cgroupns-mode private --ip6tables=false --dns 127.0.0.1
