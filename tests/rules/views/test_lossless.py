import pytest

from hostcheck.rules.views.fabric.lossless import RocePorts
from tests.builder import gpu_server
from tests.checking import check
from tests.rules.results import only_finding
from tests.rules.servers import bonded_server, changed, vlan_server


def test_without_mlnx_qos_the_fix_uses_dcb(server):
    server.has_tool_texts = True
    for nic in server.nics:
        flags = " ".join(f"{p}:{'on' if p == (5 if nic.name == 'mlx5_2' else 3) else 'off'}" for p in range(8))
        server.files |= {
            f"/commands/mlnx_qos_-i_{nic.netdev}": None,
            f"/commands/dcb_pfc_show_dev_{nic.netdev}": f"pfc-cap 8 delay 7\nprio-pfc {flags}\n",
            f"/commands/dcb_app_show_dev_{nic.netdev}": "dscp-prio AF31:3 CS6:6\n",
        }
    assert only_finding(check(server)).commands == ("dcb pfc set dev rail2 prio-pfc all:off 3:on",)


@pytest.mark.parametrize(
    ("dscps", "traffic_class", "result"),
    [("AF31:3 CS6:7", "106", "pass"), ("AF31:3 CS6:7", "160", "skipped"), ("CS6:7", "160", "pass")],
)
def test_roces_udp_port_decides_only_where_it_has_no_dscp(dscps, traffic_class, result):
    server = gpu_server(1)
    server.files |= {
        "/queries/dcb_rail0.json": None,
        "/commands/dcb_pfc_show_dev_rail0": "prio-pfc 0:off 1:off 2:off 3:on 4:off 5:off 6:off 7:off\n",
        "/commands/dcb_app_show_dev_rail0": f"dgram-port-prio 4791:3\ndscp-prio {dscps}\n",
    }
    assert check(server, env={"NCCL_IB_TC": traffic_class}).results["pfc-priority-mismatch"] == result


def test_pensando_is_read_through_nicctl():
    server = gpu_server(1, ecn=None)
    server.nics[0].pci.driver = "ionic"
    server.files |= {
        "/queries/dcb_rail0.json": None,
        "/commands/nicctl_show_qos": "NIC : a\n  Classification type : DSCP\n  PFC priority bitmap : 0x8\n",
        "/commands/nicctl_show_dcqcn": "NIC : a\n  Status : Disabled\n",
    }
    result = check(server)
    assert (result.results["pfc-disabled"], result.results["ecn-disabled"]) == ("pass", "fail")


def test_each_member_of_a_bond_is_checked():
    server = bonded_server(pfc=())
    assert only_finding(check(server)).label == "mlx5_0 (rail1)"
    changed(server.nics[1], pfc=(3,), state="DOWN")
    assert "bond member rail1 is down" in only_finding(check(server)).what


def test_on_a_vlan_pcp_follows_the_service_level():
    server = vlan_server(trust="pcp")
    assert not check(server).alarms
    assert check(server, env={"NCCL_IB_SL": "3"}).report.views[RocePorts].all[0].priorities == [3]
    assert "NCCL_IB_SL=3" in only_finding(check(server, env={"NCCL_IB_SL": "1"})).fix
