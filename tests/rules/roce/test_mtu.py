from tests.checking import check


def test_a_hostile_interface_name_stays_one_word_in_a_command(server):
    server.nics[1].netdev, server.nics[1].mtu = "a;$(b)", 1500
    assert check(server).finding("roce-mtu").commands == ("ip link set 'a;$(b)' mtu 9000",)
