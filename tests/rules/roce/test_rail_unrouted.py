import json

import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import odd_rail, with_files, with_nccl, with_process

RULE = "roce-rail-unrouted"
MAIN_TABLE = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n" + "".join(
    f"rail{rail}\t000{rail}12C6\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n" for rail in range(3)
)


def routed(*more, server=None):
    """Rails have the interface indexes 3, 4 and 5, and eno1 has 2."""
    own = [[2, "0.0.0.0/0"], *([rail + 3, f"198.18.{rail}.0/24"] for rail in range(3))]
    return with_files(server or gpu_server(3), {"/queries/routes.json": json.dumps([*own, *more])})


def unrouted(server, **options):
    return {name for name in check(server, **options).subjects(RULE) if name.startswith("mlx5")}


def test_rails_with_only_their_own_subnets_are_a_note():
    result = check(routed())
    assert (result.alarms, result.notes) == (set(), {RULE})


@pytest.mark.parametrize("destination", ["198.18.0.0/16", "0.0.0.0/0"])
def test_a_route_counts_only_for_the_rail_that_it_leaves_by(destination):
    assert unrouted(routed([3, destination], [5, destination])) == {"mlx5_1"}
    assert not unrouted(routed(*([index, destination] for index in (3, 4, 5))))


def test_a_route_to_its_own_rail_elsewhere_is_not_enough():
    assert len(unrouted(routed(*([rail + 3, f"198.19.{rail}.0/24"] for rail in range(3))))) == 3


def test_rails_in_one_subnet_need_no_route():
    server = gpu_server(3, arp_ignore=1)
    for number, nic in enumerate(server.nics):
        nic.address = f"198.18.0.{number + 1}/24"
    assert not unrouted(routed([4, "198.18.0.0/24"], [5, "198.18.0.0/24"], server=server))


@pytest.mark.parametrize(
    ("env", "is_noted"),
    [
        ({"NCCL_CROSS_NIC": "0"}, False),
        ({"NCCL_CROSS_NIC": "1"}, True),
        ({"NCCL_IB_SUBNET_AWARE_ROUTING": "1"}, False),
        ({"NCCL_IB_HCA": "mlx5_1"}, False),
        ({"NCCL_IB_DISABLE": "1"}, False),
    ],
)
def test_what_keeps_nccl_on_its_rail(env, is_noted):
    assert bool(unrouted(routed(), env=env)) == is_noted


def test_an_older_nccl_does_not_follow_subnets():
    assert unrouted(with_nccl(routed(), "2.29.2"), env={"NCCL_IB_SUBNET_AWARE_ROUTING": "1"})


def test_a_rail_with_no_good_address_is_left_out():
    assert unrouted(routed(server=odd_rail(address="169.254.7.7/16"))) == {"mlx5_0", "mlx5_2"}


def test_an_older_capture_and_a_kubernetes_node_are_not_judged():
    assert check(gpu_server(3)).results[RULE] == "not-applicable"
    assert not unrouted(with_process(routed(), 800, "kubelet"))


def test_a_sos_report_has_every_table():
    listed = "".join(f"default via 198.18.{rail}.1 dev rail{rail} table 10{rail}\n" for rail in range(3))
    files = {"/proc/net/route": MAIN_TABLE, "/commands/ip_route_show_table_all": listed}
    assert check(with_files(gpu_server(3), files)).results[RULE] == "pass"


def test_the_messages():
    assert_messages(
        RULE,
        one_rail=check(routed([3, "198.18.0.0/16"], [5, "198.18.0.0/16"])),
        only_the_main_table=check(with_files(gpu_server(3), {"/proc/net/route": MAIN_TABLE})),
    )
