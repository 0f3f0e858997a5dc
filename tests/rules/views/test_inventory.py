import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.rules.results import as_json, check_files
from tests.rules.servers import bonded_server, changed, with_answer


def facts(server):
    return as_json(check(server))["inventory"]["facts"]


def test_ecn_is_told_on_the_priorities_that_roce_takes():
    assert facts(gpu_server(1, ecn=(3,)))["ecn"] == "on"
    assert facts(changed(gpu_server(1, ecn=(3,), pfc=()), nccl_conf={}))["ecn"] == "partly off"


def test_of_the_dscp_table_only_what_was_moved_is_told():
    apps = [[5, 5 if dscp == 26 else dscp >> 3, dscp] for dscp in range(64)]
    assert facts(with_answer(gpu_server(1), "dcb_rail0", apps=apps))["dscp_table"] == "26 to 5"
    assert "dscp_table" not in facts(gpu_server(1, trust="pcp"))


def test_the_narrowest_link_on_the_way_counts():
    server = gpu_server(1)
    server.devices[1].link = (16, 8)
    assert (facts(server)["gpu_pcie"], facts(server)["nic_pcie"]) == ("Gen4 x8", "Gen4 x8")


def test_what_a_host_does_not_show_is_left_out():
    assert not as_json(check_files({"/proc/uptime": "9000 1"}))["inventory"]["facts"].keys() & {
        "gpus",
        "nics",
        "rails_up",
        "nccl_nics",
    }
    server = gpu_server(2)
    server.gpus[0].pci.node = -1
    assert "gpu_numa" not in facts(server)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("lo", "none that reaches other hosts"),
        ("eth9", "none that reaches other hosts"),
        ("rail2", "on another RDMA NIC"),
    ],
)
def test_the_bootstrap_interface_is_told_by_its_kind(name, kind):
    server = changed(gpu_server(2), nccl_conf={"NCCL_SOCKET_IFNAME": name})
    server.add_nic(server.root_port(), model=0x101D, gbps=100)
    assert facts(server)["nccl_bootstrap"] == kind


def test_a_hosts_name_is_taken_out_of_paths_only():
    settings = {"NCCL_GRAPH_FILE": "/etc/tree.xml", "NCCL_ALGO": "tree"}
    server = changed(gpu_server(1, "tree.example.com"), nccl_conf=settings)
    assert as_json(check(server))["inventory"]["settings"] == settings | {"NCCL_GRAPH_FILE": "/etc/%h.xml"}


@pytest.mark.parametrize(("second", "end"), [("leaf-1", ("leaf-0 + leaf-1", None)), (None, (None, None))])
def test_a_bonds_cable_goes_to_all_its_switches_or_is_not_known(second, end):
    (cable,) = as_json(check(bonded_server(switch=second)))["inventory"]["cables"]
    assert tuple(cable[2:]) == end
