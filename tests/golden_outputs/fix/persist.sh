#!/bin/sh
# Persistent settings from hostcheck for gpu-01, as it was at 2026-09-22 14:13 UTC.
# Read it, then run it on that host as root. It stops at the first error, and is safe to run again.
# It only writes files and enables units. To change the running host too, run the script of
# `hostcheck fix`.

HOST=gpu-01
SOCKET_IFNAME="=eno1"
ROOT=${HOSTCHECK_ROOT:-} # a folder to use instead of /, such as a mounted image

set -eu
umask 022

stop() { printf 'Stopped: %s.\n' "$*" >&2; exit 1; }
case ${1:-} in "" | --force) ;; *) stop "the only option is --force" ;; esac
[ "$(uname -n)" = "$HOST" ] || stop "this plan is for $HOST, and this is $(uname -n)"
command -v systemctl >/dev/null || stop "systemctl is not installed"

run() { printf '+ %s\n' "$*"; "$@"; }
# Replaces file $1 with standard input in one step, with the owner and mode of file $2.
replace() {
    mkdir -p "$ROOT${1%/*}" && file=$(readlink -f "$ROOT$1") && new=$(mktemp "$file.XXXXXX") || return
    if [ -e "$ROOT$2" ]; then cp -p "$ROOT$2" "$new"; else chmod 644 "$new"; fi &&
        cat >"$new" && sync "$new" && mv -f "$new" "$file" && return
    rm -f "$new"
    return 1
}
put() { printf '+ write %s\n' "$1"; replace "$1" "$1"; }
# Boot scripts run in the order of their names. This one is renamed to come last, so that its values win.
put_last() {
    name=$(printf '%s\n' "$ROOT${1%/*}"/*.sh | NAME=${1##*/} awk -F/ '
        BEGIN { split(ENVIRON["NAME"], own, "-") }
        $NF ~ /^[0-9]+-[0-9]+-/ && split($NF, other, "-") && other[3] != own[3] && other[1] other[2] >= own[1] own[2] {
            own[1] = other[1]
            own[2] = sprintf("%06d", other[2] + 1)
        }
        END { print own[1] "-" own[2] "-" own[3] }')
    put "${1%/*}/$name"
}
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

# gpudirect-unavailable: GPUDirect RDMA has no kernel support, so messages go through host memory
set_line /etc/modules-load.d/hostcheck.conf nvidia_peermem nvidia_peermem

# roce-arp-flux, mlx5_[0-1]: answers ARP for the other rails in its subnet, so RDMA packets can
# reach the wrong NIC
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail0/arp_ignore net/ipv4/conf/rail0/arp_ignore=1
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail0/arp_announce net/ipv4/conf/rail0/arp_announce=2
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail1/arp_ignore net/ipv4/conf/rail1/arp_ignore=1
set_line /etc/sysctl.d/99-zz-hostcheck.conf net/ipv4/conf/rail1/arp_announce net/ipv4/conf/rail1/arp_announce=2

# nccl-socket-interface: NCCL will fail to start: it finds no IP interface
set_line /etc/nccl.conf NCCL_SOCKET_IFNAME "NCCL_SOCKET_IFNAME=$SOCKET_IFNAME"

# rdma-memlock-low, slurmd: limits its jobs to 64 KiB of locked memory, too little for RDMA
put /etc/systemd/system/slurmd.service.d/hostcheck-memlock.conf <<'HOSTCHECK_END'
[Service]
LimitMEMLOCK=infinity
HOSTCHECK_END

# pcie-acs-redirect: at each boot, repeat the steps of pcie-acs-redirect, roce-mtu,
# pfc-global-pause, ecn-disabled
put_last /etc/hostcheck/boot.d/20260922-141320-5fee2919.sh <<'HOSTCHECK_END'
#!/bin/sh
# Run at boot by hostcheck-boot-settings.service. If a device fails or is missing, only its steps are skipped.

MTU=9000
PFC=0,0,0,1,0,0,0,0
WAIT_SECONDS=120
ROOT=${HOSTCHECK_ROOT:-} # a folder to use instead of /, such as a mounted image
failed=0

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

# pcie-acs-redirect, switch port 0000:[11,17]:00.0: ACS redirects peer traffic through the CPU,
# which slows GPUDirect or makes it hang
for device in 0000:11:00.0 0000:17:00.0; do
    run_setpci -s "$device" ECAP_ACS+0x6.w=0000 || failed=1
done

# roce-mtu, mlx5_[2-3]: the RDMA MTU is 1024, but the other rails have 4096
for device in rail2 rail3; do
    wait_for "/sys/class/net/$device" &&
        run ip link set "$device" mtu "$MTU" || failed=1
done

# pfc-global-pause, mlx5_[2-3]: global pause is on instead of the PFC that the other rails have
for device in rail2 rail3; do
    wait_for "/sys/class/net/$device" &&
        must_work mlnx_qos -i "$device" &&
        pause_off "$device" &&
        run mlnx_qos -i "$device" --trust dscp &&
        run mlnx_qos -i "$device" --pfc "$PFC" &&
        paused='' || failed=1
    restore_pause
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

# rdma-memlock-low: limits its jobs to 64 KiB of locked memory, too little for RDMA
run systemctl daemon-reload

# pcie-acs-redirect: at each boot, repeat the steps of pcie-acs-redirect, roce-mtu,
# pfc-global-pause, ecn-disabled
run systemctl enable hostcheck-boot-settings.service

cat <<'HOSTCHECK_END'
These settings will now be applied at every boot.
HOSTCHECK_END
