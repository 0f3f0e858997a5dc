#!/bin/sh
# Fix plan from hostcheck for gpu-01, as it was at 2026-09-22 14:13 UTC.
# Read it, then run it on that host as root. It stops at the first error, and is safe to run again.
# WARNING: the links of rail[2-3] will drop for a moment.
# Some changes are lost at reboot. `hostcheck fix --persist` prints a script that keeps them.

HOST=gpu-01
RAILS="mlx5_0 mlx5_1 mlx5_2 mlx5_3"
MTU=9000
PFC=0,0,0,1,0,0,0,0
SOCKET_IFNAME="=eno1"
ROOT=${HOSTCHECK_ROOT:-} # a folder to use instead of /, such as a mounted image

set -eu
umask 022

stop() { printf 'Stopped: %s.\n' "$*" >&2; exit 1; }
case ${1:-} in "" | --force) ;; *) stop "the only option is --force" ;; esac
[ "$(uname -n)" = "$HOST" ] || stop "this plan is for $HOST, and this is $(uname -n)"
command -v modprobe >/dev/null || stop "modprobe is not installed"
command -v setpci >/dev/null || stop "setpci is not installed"
command -v ip >/dev/null || stop "ip is not installed"
command -v ethtool >/dev/null || stop "ethtool is not installed"
command -v mlnx_qos >/dev/null || stop "mlnx_qos is not installed"
command -v sysctl >/dev/null || stop "sysctl is not installed"
command -v systemctl >/dev/null || stop "systemctl is not installed"

# Only a program's queue pairs have a pid. If rdma cannot list them, any open RDMA device counts.
is_in_use() {
    if pairs=$(rdma resource show qp 2>/dev/null); then
        printf '%s\n' "$pairs" | RAILS=" $RAILS " awk '
            { split($2, link, "/") }
            / pid [0-9]/ && index(ENVIRON["RAILS"], " " link[1] " ") { found = 1 }
            END { exit !found }'
    else
        [ -n "$(find "$ROOT"/proc/[0-9]*/fd -lname '/dev/infiniband/uverbs*' 2>/dev/null)" ]
    fi
}
if [ "${1:-}" != --force ] && is_in_use; then
    stop "a job uses the NICs. Drain the host, or give --force"
fi

run() { printf '+ %s\n' "$*"; "$@"; }
# setpci exits 0 even if the kernel refuses the write, so the register is read back.
run_setpci() {
    run setpci "$@" || return
    [ "$(setpci "$1" "$2" "${3%=*}")" != "${3#*=}" ] || return 0
    printf '%s did not take the value. Kernel lockdown, as under Secure Boot, refuses such writes.\n' "$2" >&2
    return 1
}
must_work() {
    "$@" >/dev/null || { printf '"%s" fails, so global pause is left on.\n' "$*" >&2; return 1; }
}
# A port with neither pause nor PFC drops packets, so restore_pause undoes pause_off if a later step fails.
paused=''
pause_off() {
    shown=$(ethtool -a "$1") || return
    before=$(printf '%s\n' "$shown" | awk '$1 == "RX:" { rx = $2 } $1 == "TX:" { tx = $2 } END { print rx, tx }')
    [ "$before" != "off off" ] || return 0
    paused=$(printf '%s\n' "$1 $before" ${paused:+"$paused"})
    run ethtool -A "$1" rx off tx off
}
restore_pause() {
    printf '%s\n' "$paused" | while read -r port rx tx; do
        [ -z "$port" ] || run ethtool -A "$port" rx "${rx:-on}" tx "${tx:-on}" || :
    done
    paused=''
}
write() { printf '+ write %s to %s\n' "$2" "$1"; printf '%s\n' "$2" >"$ROOT$1"; }
# Replaces file $1 with standard input in one step, with the owner and mode of file $2.
replace() {
    mkdir -p "$ROOT${1%/*}" && file=$(readlink -f "$ROOT$1") && new=$(mktemp "$file.XXXXXX") || return
    if [ -e "$ROOT$2" ]; then cp -p "$ROOT$2" "$new"; else chmod 644 "$new"; fi &&
        cat >"$new" && sync "$new" && mv -f "$new" "$file" && return
    rm -f "$new"
    return 1
}
put() { printf '+ write %s\n' "$1"; replace "$1" "$1"; }
# A copy that differs from the file may be old or incomplete, so it is kept and a new one is made beside it.
backed_up=''
back_up() {
    case ${1##*/} in *hostcheck*) return ;; esac
    [ -e "$ROOT$1" ] && [ "$1" != "$backed_up" ] || return 0
    copy=$1.before-hostcheck number=1
    while [ -e "$ROOT$copy" ] && ! cmp -s "$ROOT$1" "$ROOT$copy"; do
        number=$((number + 1))
        copy=$1.before-hostcheck.$number
    done
    replace "$copy" "$1" <"$ROOT$1"
    backed_up=$1
}
# In file $1, replaces the lines that set $2 by line $3. With no $3, removes them.
set_line() {
    printf '+ in %s, %s\n' "$1" "${3:-remove $2}"
    old=$ROOT$1
    [ -e "$old" ] || old=/dev/null
    lines=$(NAME=$2 LINE=${3:-} awk -F= '
        function put_line() { if (ENVIRON["LINE"] != "" && !done++) print ENVIRON["LINE"] }
        { if ($1 == ENVIRON["NAME"]) put_line(); else print }
        END { put_line() }' "$old")
    [ "$lines" != "$(cat "$old")" ] || return 0
    back_up "$1"
    printf '%s\n' "$lines" | replace "$1" "$1"
}

trap restore_pause EXIT
trap 'exit 1' HUP INT TERM

# gpudirect-unavailable: GPUDirect RDMA has no kernel support, so messages go through host memory
run modprobe nvidia_peermem

# pcie-acs-redirect, switch port 0000:[11,17]:00.0: ACS redirects peer traffic through the CPU,
# which slows GPUDirect or makes it hang
for device in 0000:11:00.0 0000:17:00.0; do
    run_setpci -s "$device" ECAP_ACS+0x6.w=0000
done

# roce-mtu, mlx5_[2-3]: the RDMA MTU is 1024, but the other rails have 4096
printf '%s\n' "WARNING: the link of rail[2-3] drops for a moment" >&2
for device in rail2 rail3; do
    run ip link set "$device" mtu "$MTU"
done

# pfc-global-pause, mlx5_[2-3]: global pause is on instead of the PFC that the other rails have
printf '%s\n' "WARNING: the link of rail[2-3] drops for a moment" >&2
for device in rail2 rail3; do
    must_work mlnx_qos -i "$device"
    pause_off "$device"
    run mlnx_qos -i "$device" --trust dscp
    run mlnx_qos -i "$device" --pfc "$PFC"
done

# ecn-disabled, mlx5_[2-3]: ECN is off
for device in rail2 rail3; do
    write "/sys/class/net/$device/ecn/roce_rp/enable/3" 1
    write "/sys/class/net/$device/ecn/roce_np/enable/3" 1
    write "/sys/class/net/$device/ecn/roce_rp/enable/0" 1
    write "/sys/class/net/$device/ecn/roce_np/enable/0" 1
done

# roce-arp-flux, mlx5_[0-1]: answers ARP for the other rails in its subnet, so RDMA packets can
# reach the wrong NIC
for device in rail0 rail1; do
    run sysctl -w "net/ipv4/conf/$device/arp_ignore=1" "net/ipv4/conf/$device/arp_announce=2"
done

# nccl-socket-interface: NCCL will fail to start: it finds no IP interface
set_line /etc/nccl.conf NCCL_SOCKET_IFNAME "NCCL_SOCKET_IFNAME=$SOCKET_IFNAME"

# rdma-memlock-low, slurmd: limits its jobs to 64 KiB of locked memory, too little for RDMA
put /etc/systemd/system/slurmd.service.d/hostcheck-memlock.conf <<'HOSTCHECK_END'
[Service]
LimitMEMLOCK=infinity
HOSTCHECK_END

# rdma-memlock-low, slurmd: limits its jobs to 64 KiB of locked memory, too little for RDMA
run systemctl daemon-reload
run systemctl restart slurmd

trap - EXIT

cat <<'HOSTCHECK_END'
Manual steps:
- rdma-rate-degraded, mlx5_1: the link runs at 200 Gb/s, but other rails run at 400
  Where: mlx5_1, 0000:0c:00.0, slot 4, serial MT2309X0, cabled to leaf-1 port swp1
  Reseat or replace the cable and optics, and check the speed set on leaf-1 port swp1.
- roce-arp-flux, mlx5_[0-1]: answers ARP for the other rails in its subnet, so RDMA packets can
  reach the wrong NIC
  Where: mlx5_0, 0000:06:00.0, id 0000:5eff:fe00:0000, cabled to leaf-0 port swp1
  Where: mlx5_1, 0000:0c:00.0, slot 4, serial MT2309X0, cabled to leaf-1 port swp1
  In the network settings, route each rail by its source address, if that is not done yet.

Steps that need a reboot:
- iommu-translation: the IOMMU translates the DMA of 1 of the 8 GPUs and NICs, which slows or breaks
  GPUDirect
  Add iommu=pt to the kernel's command line (iommu.passthrough=1 on Arm), and reboot.

The commands have run. `hostcheck run` shows whether they have worked.
HOSTCHECK_END
