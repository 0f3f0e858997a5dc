import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.links import with_modules
from tests.rules.servers import bonded_server, changed, odd_rail, with_files

RULE = "rdma-port-down"


def test_a_down_rail_is_one_finding(server):
    server.nics[1].state = "DOWN"
    result = check(server)
    assert [(finding.rule, finding.scope) for finding in result.findings] == [("rdma-port-down", "node")]
    assert "leaf-1 port swp1" in result.findings[0].fix


def test_no_subnet_manager_is_the_networks_fault():
    server = gpu_server(2, link_layer="InfiniBand", state="INIT")
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    result = check(server, env={"NCCL_IB_HCA": "mlx5_0,mlx5_1"})
    assert {(finding.rule, finding.scope) for finding in result.findings} == {("rdma-port-down", "network")}


@pytest.mark.parametrize("rails", [1, 4])
def test_links_get_time_after_boot(server, rails):
    before, server.uptime = check(server).state, 40
    for nic in server.nics[:rails]:
        nic.state = "DOWN"
    result = check(server, state=before)
    assert (result.alarms, result.results["rdma-port-down"]) == (set(), "skipped")


@pytest.mark.parametrize(("uptime", "result"), [(299, "skipped"), (301, "fail")])
def test_the_grace_after_boot_ends_at_five_minutes(uptime, result):
    assert check(changed(odd_rail(state="DOWN"), uptime=uptime)).results[RULE] == result


def test_only_infiniband_with_a_link_waits_for_a_subnet_manager():
    for layer, state in (("InfiniBand", "DOWN"), ("Ethernet", "INIT")):
        assert check(odd_rail({"link_layer": layer}, state=state)).finding(RULE).what == "the port is down"


def test_a_whole_bond_passes():
    assert check(bonded_server()).results[RULE] == "pass"


def test_the_messages():
    assert_messages(
        RULE,
        no_link=check(odd_rail(state="DOWN")),
        no_subnet_manager=check(odd_rail({"link_layer": "InfiniBand", "switch": None}, state="INIT")),
        half_a_bond=check(bonded_server(state="DOWN")),
        never_cabled=check(gpu_server(2, state="DOWN", address=None)),
    )


@pytest.mark.parametrize(
    ("state", "what"),
    [
        ("[4]", ": no cable is plugged in"),
        ("[0, 5]", ": the two ends have different FEC modes"),
        ("[3, 9]", ": the signal is bad"),
        ("[]", ""),
        ("[99]", ""),
    ],
)
def test_it_says_why_where_the_driver_knows(state, what):
    server = with_files(odd_rail(state="DOWN"), {"/queries/link_state_rail1.json": state})
    assert check(server).finding("rdma-port-down").what == f"the port is down{what}"


def test_a_bonds_member_and_an_infiniband_port_say_why_too():
    bond = with_files(bonded_server(state="DOWN"), {"/queries/link_state_rail1.json": "[9]"})
    assert "link_state rail1: the module has overheated" in check(bond).finding("rdma-port-down").evidence
    server = with_modules(odd_rail({"link_layer": "InfiniBand"}, state="DOWN"), {"down": "Cable is unplugged."})
    assert check(server).finding("rdma-port-down").what == "the port is down: Cable is unplugged"
