import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages

RULE = "roce-arp-flux"


def test_rails_in_one_subnet_must_not_answer_for_each_other(server):
    for number, nic in enumerate(server.nics):
        nic.address = f"198.18.0.{number + 1}/24"
    server.nics[0].arp_ignore = 1
    assert {"mlx5_0", "mlx5_1"} & check(server).subjects("roce-arp-flux") == {"mlx5_1"}
    server.files["/proc/sys/net/ipv4/conf/all/arp_ignore"] = "2"
    assert not check(server).alarms


def addressed(*addresses):
    server = gpu_server(len(addresses))
    for nic, address in zip(server.nics, addresses, strict=True):
        nic.address = address
    return server


@pytest.mark.parametrize(
    ("one", "other", "result"),
    [
        ("0.1/24", "0.254/24", "fail"),
        ("0.1/24", "1.1/24", "pass"),
        ("0.1/23", "1.1/23", "fail"),
        ("0.0/31", "0.2/31", "pass"),
    ],
)
def test_the_prefix_length_decides_what_one_subnet_is(one, other, result):
    assert check(addressed(f"198.18.{one}", f"198.18.{other}")).results[RULE] == result


def test_rails_in_separate_vrfs_pass():
    server = addressed("198.18.0.1/24", "198.18.0.2/24")
    server.links |= {f"{nic.pci.folder}/net/{nic.netdev}/master": f"../vrf-{nic.netdev}" for nic in server.nics}
    assert check(server).results[RULE] == "pass"


def test_a_lone_rail_is_not_judged():
    assert check(gpu_server(1)).results[RULE] == "not-applicable"


def test_the_messages():
    assert_messages(RULE, two_of_three_rails=check(addressed("198.18.0.1/24", "198.18.0.2/24", "198.18.1.1/24")))
