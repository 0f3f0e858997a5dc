# Brings up the two Soft-RoCE rails, or whichever parts of them a test has taken away.
modprobe -a rdma_rxe ib_uverbs
rail() {
    until [ -e /sys/class/net/"$2" ]; do sleep 0.2; done
    sysctl -q "net.ipv4.conf.$2.arp_ignore=1" "net.ipv6.conf.$2.accept_dad=0"
    ip link set "$2" mtu 4200 up
    ip address replace "$3/24" dev "$2"
    [ -e /sys/class/infiniband/"$1" ] || rdma link add "$1" type rxe netdev "$2"
    until grep -q ACTIVE /sys/class/infiniband/"$1"/ports/1/state; do sleep 0.2; done
}
rail rxe0 enp68s0 192.0.2.1
rail rxe1 enp129s0 198.51.100.1
udevadm settle
