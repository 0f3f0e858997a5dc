# fabric.sh up|down: four hosts with two Soft-RoCE rails each, on a routed fabric of two leaves and two spines.
# Soft-RoCE works only in the first network namespace, so the hosts share that one, and each switch has its own.
# Host H has the device rxeH_R and the address 198.(18+R).H.2 on rail R. Its switch port is pHrR, on leafR.
hosts="1 2 3 4" rails="0 1" spines="0 1"

if [ "$1" = down ]; then
    for host in $hosts; do for rail in $rails; do
        rdma link delete "rxe${host}_$rail"
        ip link delete "h${host}r$rail"
    done; done
    ip -all netns delete
    rm /usr/local/bin/ssh
    exit
fi

modprobe -a veth sch_tbf sch_red
for switch in leaf0 leaf1 spine0 spine1; do
    ip netns add $switch
    ip netns exec $switch sysctl -q net.ipv4.ip_forward=1 net.ipv4.fib_multipath_hash_policy=1 \
        net.ipv6.conf.default.disable_ipv6=1
done
for rail in $rails; do
    subnet=198.$((18 + rail))
    for spine in $spines; do
        near=203.0.113.$((4 * rail + 2 * spine)) far=203.0.113.$((4 * rail + 2 * spine + 1))
        ip -n leaf$rail -batch - <<END
link add up$spine mtu 9000 type veth peer name down$rail mtu 9000 netns spine$spine
address add $near/31 dev up$spine
link set up$spine up
END
        ip -n spine$spine -batch - <<END
address add $far/31 dev down$rail
link set down$rail up
route add $subnet.0.0/16 via $near
END
    done
    ip -n leaf$rail route add default nexthop via 203.0.113.$((4 * rail + 1)) nexthop via 203.0.113.$((4 * rail + 3))
    for host in $hosts; do
        netdev=h${host}r$rail port=p${host}r$rail
        ip link add $netdev mtu 4200 type veth peer name $port mtu 9000 netns leaf$rail
        sysctl -q net.ipv4.conf.$netdev.{accept_local=1,rp_filter=0,arp_ignore=1} net.ipv6.conf.$netdev.accept_dad=0
        ip -n leaf$rail -batch - <<END
address add $subnet.$host.1/24 dev $port
link set $port up
END
        ip -batch - <<END
link set $netdev up
address add $subnet.$host.2/24 dev $netdev
route add $subnet.0.0/16 via $subnet.$host.1 dev $netdev metric $host
route add 198.18.0.0/15 via $subnet.$host.1 dev $netdev metric $host$rail
END
        # Two CPUs would reorder the packets of a veth, which RDMA counts as loss.
        echo 1 >/sys/class/net/$netdev/queues/rx-0/rps_cpus
        ip netns exec leaf$rail sh -c "echo 1 >/sys/class/net/$port/queues/rx-0/rps_cpus"
        # Unshaped, the speed would be the emulator's, which varies tenfold.
        tc -n leaf$rail qdisc add dev $port root handle 1: tbf rate 6mbit burst 9k limit 4m
        rdma link add "rxe${host}_$rail" type rxe netdev $netdev
    done
done
udevadm settle
install /mnt/inside/ssh.sh /usr/local/bin/ssh
