import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.links import with_switches
from tests.rules.results import severity
from tests.rules.servers import odd_rail

RULE = "roce-mtu"


def test_a_hostile_interface_name_stays_one_word_in_a_command(server):
    server.nics[1].netdev, server.nics[1].mtu = "a;$(b)", 1500
    assert check(server).finding("roce-mtu").commands == ("ip link set 'a;$(b)' mtu 9000",)


@pytest.mark.parametrize(("mtu", "expected"), [(4192, None), (4191, "warning")])
def test_an_interface_needs_room_for_the_headers(mtu, expected):
    assert severity(check(odd_rail(mtu=mtu)), RULE) == expected


def test_the_one_large_rail_is_the_right_one():
    assert {"mlx5_0", "mlx5_1", "mlx5_2"} & check(odd_rail({"mtu": 1500}, mtu=9000)).subjects(RULE) == {
        "mlx5_0",
        "mlx5_2",
    }


@pytest.mark.parametrize(
    ("mtu", "frame", "expected"),
    [(9000, 4192, None), (9000, 4191, "warning"), (9000, None, None), (1500, 1518, None), (1500, 9216, "info")],
)
def test_rdmas_packets_must_fit_the_switch_port_and_the_interfaces_need_not(mtu, frame, expected):
    assert severity(check(with_switches(gpu_server(1, mtu=mtu), frame=frame)), RULE) == expected


def test_the_messages():
    assert_messages(
        RULE,
        one_small_rail=check(odd_rail({"mtu": 4200}, mtu=1500)),
        all_small=check(gpu_server(1, mtu=2200)),
        one_small_switch_port=check(with_switches(gpu_server(2), odd={"frame": 1518})),
        small_at_both_ends=check(with_switches(odd_rail(mtu=1500), odd={"frame": 1518})),
        small_switches=check(with_switches(gpu_server(1), frame=1518)),
    )
