from tests.checking import check


def test_rails_in_one_subnet_must_not_answer_for_each_other(server):
    for number, nic in enumerate(server.nics):
        nic.address = f"198.18.0.{number + 1}/24"
    server.nics[0].arp_ignore = 1
    assert {"mlx5_0", "mlx5_1"} & check(server).subjects("roce-arp-flux") == {"mlx5_1"}
    server.files["/proc/sys/net/ipv4/conf/all/arp_ignore"] = "2"
    assert not check(server).alarms
