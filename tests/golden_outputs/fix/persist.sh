#!/bin/sh
# The lasting settings of hostcheck for gpu-01, as it was at 2026-09-22 14:13 UTC.
# Read it, then run it there as root. It stops at the first error, and may be run twice.
# It only writes files and enables units. To change the running host too, run what `hostcheck fix`
# prints.

HOST=gpu-01
SOCKET_IFNAME="=eno1"
ROOT=${HOSTCHECK_ROOT:-} # a folder that stands for /, as of an image

set -eu
umask 022

stop() { printf 'Stopped: %s.\n' "$*" >&2; exit 1; }
case ${1:-} in "" | --force) ;; *) stop "the only option is --force" ;; esac
[ "$(uname -n)" = "$HOST" ] || stop "this plan is for $HOST, and this is $(uname -n)"
command -v systemctl >/dev/null || stop "systemctl is not installed"

run() { printf '+ %s\n' "$*"; "$@"; }
put() { printf '+ write %s\n' "$1"; mkdir -p "$ROOT${1%/*}"; cat >"$ROOT$1"; }
back_up() {
    [ ! -e "$ROOT$1" ] || [ -e "$ROOT$1.before-hostcheck" ] || cp -p "$ROOT$1" "$ROOT$1.before-hostcheck"
}
# In file $1, puts line $3 in the place of those that set $2. With no $3, removes them.
set_line() {
    printf '+ in %s, %s\n' "$1" "${3:-remove $2}"
    mkdir -p "$ROOT${1%/*}"
    : >>"$ROOT$1"
    others=$(NAME=$2 awk -F= '$1 != ENVIRON["NAME"]' "$ROOT$1")
    printf '%s\n' ${others:+"$others"} ${3:+"$3"} >"$ROOT$1"
}

# gpudirect-unavailable: GPUDirect RDMA has no kernel support, so messages go through host memory
set_line /etc/modules-load.d/hostcheck.conf nvidia_peermem nvidia_peermem

# roce-arp-flux, mlx5_[0-1]: answers ARP for the other rails in its subnet
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail0/arp_ignore net/ipv4/conf/rail0/arp_ignore=1
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail0/arp_announce net/ipv4/conf/rail0/arp_announce=2
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail1/arp_ignore net/ipv4/conf/rail1/arp_ignore=1
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail1/arp_announce net/ipv4/conf/rail1/arp_announce=2

# nccl-socket-interface: NCCL will fail to start: it finds no IP interface
back_up /etc/nccl.conf
set_line /etc/nccl.conf NCCL_SOCKET_IFNAME "NCCL_SOCKET_IFNAME=$SOCKET_IFNAME"

# rdma-memlock-low, slurmd: hands its jobs a limit of 64 KiB of locked memory, too little for RDMA
put /etc/systemd/system/slurmd.service.d/hostcheck-memlock.conf <<'HOSTCHECK_END'
[Service]
LimitMEMLOCK=infinity
HOSTCHECK_END

# pcie-acs-redirect: at each boot, repeat the steps of pcie-acs-redirect, roce-mtu,
# pfc-global-pause, ecn-disabled
put /etc/hostcheck/boot.d/20260922-141320-6b461e6b.sh <<'HOSTCHECK_END'
#!/bin/sh
# Run at boot by hostcheck-boot-settings.service. A device that fails or stays away costs only its own steps.

MTU=9000
PFC=0,0,0,1,0,0,0,0
WAIT_SECONDS=120
ROOT=${HOSTCHECK_ROOT:-} # a folder that stands for /, as of an image
failed=0

run() { printf '+ %s\n' "$*"; "$@"; }
write() {
    case $1 in /sys/kernel/config/*) mkdir -p "$ROOT${1%/*}" || return ;; esac
    printf '+ write %s to %s\n' "$2" "$1"
    printf '%s\n' "$2" >"$ROOT$1"
}
waited=0
wait_for() {
    until [ -e "$ROOT$1" ]; do
        [ "$waited" -lt "$WAIT_SECONDS" ] || { printf '%s has not appeared\n' "$1" >&2; return 1; }
        sleep 1
        waited=$((waited + 1))
    done
}

# pcie-acs-redirect, switch port 0000:[11,17]:00.0: ACS redirects peer traffic through the CPU
for device in 0000:11:00.0 0000:17:00.0; do
    run setpci -s "$device" ECAP_ACS+0x6.w=0000 || failed=1
done

# roce-mtu, mlx5_[2-3]: the RDMA MTU is 1024, on the other rails 4096
for device in rail2 rail3; do
    wait_for "/sys/class/net/$device" &&
        run ip link set "$device" mtu "$MTU" || failed=1
done

# pfc-global-pause, mlx5_[2-3]: global pause is on in place of the PFC that the other rails have
for device in rail2 rail3; do
    wait_for "/sys/class/net/$device" &&
        run ethtool -A "$device" rx off tx off &&
        run mlnx_qos -i "$device" --trust dscp &&
        run mlnx_qos -i "$device" --pfc "$PFC" || failed=1
done

# ecn-disabled, mlx5_[2-3]: ECN is off
for device in rail2 rail3; do
    wait_for "/sys/class/net/$device/ecn/roce_rp/enable/3" &&
        wait_for "/sys/class/net/$device/ecn/roce_np/enable/3" &&
        wait_for "/sys/class/net/$device/ecn/roce_rp/enable/0" &&
        wait_for "/sys/class/net/$device/ecn/roce_np/enable/0" &&
        write "/sys/class/net/$device/ecn/roce_rp/enable/3" 1 &&
        write "/sys/class/net/$device/ecn/roce_np/enable/3" 1 &&
        write "/sys/class/net/$device/ecn/roce_rp/enable/0" 1 &&
        write "/sys/class/net/$device/ecn/roce_np/enable/0" 1 || failed=1
done

exit "$failed"
HOSTCHECK_END
put /etc/systemd/system/hostcheck-boot-settings.service <<'HOSTCHECK_END'
[Unit]
Description=Settings of NICs and PCIe switches that are lost at boot
ConditionPathExistsGlob=/etc/hostcheck/boot.d/*.sh
# A network manager would undo what is set before it has finished.
Wants=network-online.target
After=network-online.target openibd.service
Before=slurmd.service kubelet.service hostcheck.service hostcheck-serve.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'failed=0; for script in /etc/hostcheck/boot.d/*.sh; do sh "$$script" || failed=1; done; exit $$failed'
TimeoutStartSec=10min

[Install]
WantedBy=multi-user.target
HOSTCHECK_END

# rdma-memlock-low: hands its jobs a limit of 64 KiB of locked memory, too little for RDMA
run systemctl daemon-reload

# pcie-acs-redirect: at each boot, repeat the steps of pcie-acs-redirect, roce-mtu,
# pfc-global-pause, ecn-disabled
run systemctl enable hostcheck-boot-settings.service

cat <<'HOSTCHECK_END'
These settings now last across boots.
HOSTCHECK_END
