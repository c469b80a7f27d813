#!/usr/bin/env bash
# The first process of the test's namespaces: makes them a machine for a kubelet, then runs "$@".
set -euo pipefail
[[ $$ == 1 ]] || { echo "Only run.py may start this, in namespaces of its own." >&2; exit 1; }

hostname node
ip link set lo up
# With no kube-proxy, the API server listens on the address of its own Service.
ip address add 10.96.0.1/32 dev lo
ip address add 10.200.0.1/32 dev lo

# Whatever the node writes is in memory, and goes with the namespace.
for folder in /run /dev/shm /var/log /var/lib; do
    mount -t tmpfs none "$folder"
done

# Mounted afresh, each hierarchy has the cgroup that run.py made for us as its root.
mount -t tmpfs none /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
done < /proc/self/cgroup

# The kubelet sets these for the whole kernel unless it finds them so. The host keeps its own.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    stand_in=$(mktemp --tmpdir=/run)
    echo "${setting#*=}" > "$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done
mount --bind /dev/null /dev/kmsg
mount --make-rshared /

# Not exec: the first process has to reap the orphans.
TMPDIR=/run GANG_RECONCILER_IMAGE_TEST=inside "$@" &
wait $!
