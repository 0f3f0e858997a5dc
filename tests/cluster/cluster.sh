#!/bin/bash
# A real one-node Kubernetes cluster with no registry and no way out, for tests. Needs root and cgroup v1.
#
# Usage: cluster.sh fetch FOLDER          get the programs and the node's root, which are cached
#        cluster.sh up FOLDER IMAGE...    start a fresh cluster with these archives, and return when the node is Ready
#        cluster.sh exec FOLDER CMD...    run kubectl, helm, ctr or anything else on the node
#        cluster.sh api FOLDER stop|start the API server alone
#        cluster.sh down FOLDER           end every process, and remove the cgroups and the cluster's state
# FOLDER/share is /share on the node. The node has its own root and its own mount, pid, net, uts, ipc and cgroup
# namespaces. Never start kubelet outside it: kubelet changes settings of the whole machine.
set -euo pipefail
self=$(realpath "$0")
top=$(realpath -m "${2:-/}")
programs=${XDG_CACHE_HOME:-$HOME/.cache}/hostcheck/kubernetes-1.34
node=node1 address=192.0.2.1 service=198.51.100.1
node_env=(env -i PATH=/opt/k8s/bin:/usr/sbin:/usr/bin HOME=/root KUBECONFIG=/pki/admin.conf CONTAINERD_NAMESPACE=k8s.io)

say() { echo "[${SECONDS}s] $*" >&2; }
await() { # SECONDS CMD...
    local end=$((SECONDS + $1))
    until "${@:2}" >/dev/null 2>&1; do
        [ $SECONDS -lt $end ] || { say "gave up on: ${*:2} (logs: $top/state/upper/var/log)"; return 1; }
        sleep 0.3
    done
}

fetch() {
    local packages=containerd,runc,containernetworking-plugins,iproute2,mount,openssl,procps,tini,busybox-static,jq
    mkdir -p "$top"/{images,share}
    if [ ! -e "$programs/done" ]; then
        rm -rf "$programs"
        micromamba create --quiet --yes --prefix "$programs" --override-channels --channel conda-forge \
            kubernetes-{server,node,client}=1.34 etcd kubernetes-helm
        touch "$programs/done"
    fi
    root=$("$(dirname "$self")/../../packaging/debian-root" $packages)
    ln -sfn "$root" "$top/root"
    ln -sfn "$programs" "$top/k8s"
    pause_image
}

# One layer in the format of `docker save`. tini reaps orphans and passes SIGTERM on, which is all that pause does.
pause_image() (
    mkdir "$top/pause"
    cd "$top/pause"
    tar -cf layer.tar -C "$top/root/usr/bin" tini-static -C "$top/root/bin/" busybox
    jq -n --arg id "sha256:$(sha256sum <layer.tar | cut -d' ' -f1)" --arg arch "$(dpkg --print-architecture)" \
        '{architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$id]},
          config: {Entrypoint: ("/tini-static -s -- /busybox sleep inf" | split(" "))}}' >config.json
    jq -n '[{Config: "config.json", RepoTags: ["localhost/pause:test"], Layers: ["layer.tar"]}]' >manifest.json
    tar -cf "$top/images/pause.tar" manifest.json config.json layer.tar
    rm -r "$top/pause"
)

up() {
    [ ! -e "$top/state" ] || { say "already up: run down first"; exit 1; }
    grep -q :memory: /proc/self/cgroup || { say "this machine has cgroup v2 alone"; exit 1; }
    cp "$@" "$top/images/"
    mkdir -p "$top"/state/{upper,work,merged}
    local controller path parent group
    while IFS=: read -r _ controller path; do
        [ -n "$controller" ] || controller=unified
        parent=/sys/fs/cgroup/${controller#name=}${path%/}
        group=$parent/hostcheck-cluster-$$
        mkdir "$group"
        echo "$group" >>"$top/state/cgroups"
        # A new cpuset is empty, and takes no process.
        [ "$controller" != cpuset ] || for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$group/$file"; done
    done </proc/self/cgroup
    (
        join_cgroups
        exec setsid unshare --mount --pid --net --uts --ipc --cgroup --fork --kill-child "$self" _boot "$top"
    ) </dev/null >"$top/state/boot.log" 2>&1 &
    echo $! >"$top/state/pid"
    await 20 test -e "$top/state/upper/booted" || { cat "$top/state/boot.log"; exit 1; }
    on_node bash /share/.cluster.sh _start
}

join_cgroups() { local group me=$BASHPID; while read -r group; do echo "$me" >"$group/cgroup.procs"; done <"$top/state/cgroups"; }

# The node's PID 1, as this machine numbers it.
init_pid() {
    local parent
    parent=$(cat "$top/state/pid")
    grep -qF "$self" "/proc/$parent/cmdline" && pgrep -P "$parent"
}

on_node() (
    pid=$(init_pid)
    join_cgroups
    exec nsenter --target "$pid" --mount --pid --net --uts --ipc --cgroup "${node_env[@]}" "$@"
)

_boot() {
    local root=$top/state/merged controller setting
    mount -t overlay node -o "lowerdir=$top/root,upperdir=$top/state/upper,workdir=$top/state/work" "$root"
    cp "$self" "$top/share/.cluster.sh"
    cd "$root"
    mkdir -p opt/k8s images share pki var/lib/{containerd,kubelet,etcd} old
    mount --bind -o ro "$top/k8s" opt/k8s
    mount --bind -o ro "$top/images" images
    mount --bind "$top/share" share
    # An overlay cannot be the upper layer of another, which containerd's snapshots are.
    for each in containerd kubelet; do mkdir "$top/state/$each" && mount --bind "$top/state/$each" var/lib/$each; done
    mount -t tmpfs etcd var/lib/etcd
    mount -t tmpfs -o mode=755 run run
    mount -t proc proc proc
    mount -t sysfs -o ro sysfs sys
    # A privileged pod gets every device in the node's /dev, so this machine's disks stay out of it.
    mount -t tmpfs -o mode=755 dev dev
    cp -a /dev/{null,zero,full,random,urandom,tty,kmsg} dev/
    mkdir dev/{pts,shm}
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    ln -s pts/ptmx dev/ptmx
    ln -s /proc/self/fd dev/fd
    mount -t tmpfs cgroups sys/fs/cgroup
    for controller in $(cut -d: -f2 /proc/self/cgroup); do
        mkdir "sys/fs/cgroup/${controller#name=}"
        mount -t cgroup -o "${controller/#name=/none,name=}" cgroup "sys/fs/cgroup/${controller#name=}"
    done
    # kubelet sets these six for the whole machine. It is shown the values that it wants, and the real ones are read-only.
    for each in vm kernel; do mount --bind -o ro proc/sys/$each proc/sys/$each; done
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" >"run/${setting//\//.}"
        mount --bind -o ro "run/${setting//\//.}" "proc/sys/${setting%=*}"
    done
    hostname $node
    echo $node >etc/hostname
    echo "127.0.0.1 localhost
$address $node" >etc/hosts
    : >etc/resolv.conf
    tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
    pivot_root . old
    cd /
    hash -r
    umount --lazy /old
    mount --make-rshared /
    # No default route. The API server listens on the Service's own address, which saves kube-proxy.
    ip link set lo up
    ip address add $service/32 dev lo
    ip link add cni0 up type bridge
    ip address add $address/24 dev cni0
    touch /booted
    exec "${node_env[@]}" tini -- sleep inf
}

identity() { # NAME SUBJECT [EXTENSION]
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -CA ca.crt -CAkey ca.key -subj "$2" \
        -addext basicConstraints=CA:FALSE ${3:+-addext "$3"} -keyout "$1.key" -out "$1.crt" 2>/dev/null
    jq -n --arg name "/pki/$1" --arg server "https://$service" '{apiVersion: "v1", kind: "Config", "current-context": "c",
        clusters: [{name: "c", cluster: {server: $server, "certificate-authority": "/pki/ca.crt"}}],
        users: [{name: "c", user: {"client-certificate": "\($name).crt", "client-key": "\($name).key"}}],
        contexts: [{name: "c", context: {cluster: "c", user: "c"}}]}' >"$1.conf"
    chmod 600 "$1.conf"
}

start() { setsid "$@" </dev/null >"/var/log/$1.log" 2>&1 & echo $! >"/run/$1.pid"; }

start_api() {
    cd /pki
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $address \
        --service-cluster-ip-range 198.51.100.0/24 --tls-cert-file server.crt --tls-private-key-file server.key \
        --client-ca-file ca.crt --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged \
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
        --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP \
        --kubelet-client-certificate admin.crt --kubelet-client-key admin.key
}

_api() {
    if [ "$1" = stop ]; then
        kill -KILL "$(cat /run/kube-apiserver.pid)"
    else
        start_api
        await 90 kubectl get --raw /readyz
    fi
}

_start() {
    cd /pki
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -keyout ca.key -out ca.crt 2>/dev/null
    openssl genrsa -out accounts.key 2048
    identity server /CN=server "subjectAltName=IP:$service,IP:$address,DNS:kubernetes.default.svc"
    identity admin /O=system:masters/CN=admin
    identity kubelet "/O=system:nodes/CN=system:node:$node"

    mkdir -p /etc/cni/net.d /etc/containerd
    jq -n --arg gateway $address '{cniVersion: "1.0.0", name: "pods", plugins: [{type: "bridge", bridge: "cni0",
        ipam: {type: "host-local", ranges: [[{subnet: "192.0.2.0/24", gateway: $gateway}]],
               routes: [{dst: "198.51.100.0/24", gw: $gateway}]}}]}' >/etc/cni/net.d/pods.conflist
    cat >/etc/containerd/config.toml <<END
version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs"]  # it would call modprobe
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true  # lowering the score takes CAP_SYS_RESOURCE
cni.bin_dir = "/usr/lib/cni"
END
    cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /pki/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
# On a full disk kubelet would evict pods, and delete images that it cannot fetch again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
END

    start etcd --data-dir /var/lib/etcd/data --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
    start containerd
    start_api
    await 30 ctr version
    for each in /images/*.tar; do ctr images import "$each" >/dev/null; done
    say "images imported"
    await 90 kubectl get --raw /readyz
    say "API server ready"
    start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file ca.crt \
        --service-account-private-key-file accounts.key
    start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
    start kubelet --config /etc/kubelet.yaml --kubeconfig kubelet.conf --node-ip $address
    await 90 kubectl wait --for condition=Ready node/$node --timeout 1s
    await 60 kubectl get serviceaccount/default configmap/kube-root-ca.crt
    say "node Ready"
}

down() {
    [ -e "$top/state" ] || return 0
    local pid group
    # The kernel ends every process of a pid namespace with its first.
    if pid=$(init_pid 2>/dev/null); then kill -KILL "$pid" && await 30 test ! -e "/proc/$pid"; fi
    while read -r group; do
        [ ! -e "$group" ] || await 10 find "$group" -depth -type d -exec rmdir {} +
    done <"$top/state/cgroups"
    rm -rf --one-file-system "$top/state"
    say down
}

case ${1:-}:${2:+named} in
fetch:named | up:named | down:named) "$1" "${@:3}" ;;
exec:named) on_node "${@:3}" ;;
api:named) on_node bash /share/.cluster.sh _api "$3" ;;
# These rewrite /etc and the network, so they run only on the node.
_boot:named) [ $$ = 1 ] || exit 2; _boot ;;
_start: | _api:named) [ -e /booted ] || exit 2; "$@" ;;
*) sed -n '2,10s/^# \?//p' "$self" >&2; exit 2 ;;
esac
