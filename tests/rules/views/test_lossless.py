import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.rules.results import only_finding
from tests.rules.servers import bonded_server, changed, vlan_server, with_answer, with_job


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
    assert not check(server, env={"NCCL_IB_SL": "3"}).findings
    assert "NCCL_IB_SL=3" in only_finding(check(server, env={"NCCL_IB_SL": "1"})).fix


def with_table(moved, **nic):
    apps = [[5, moved.get(dscp, dscp >> 3), dscp] for dscp in range(64)]
    return with_answer(gpu_server(1, **nic), "dcb_rail0", apps=apps)


def test_the_nics_own_table_decides_the_priority():
    assert not check(with_table({26: 5}, pfc=(5,))).findings
    assert "priority 5, but" in only_finding(check(with_table({26: 5}))).what


@pytest.mark.parametrize(("moved", "setting"), [({}, 106), ({26: 5}, 98), (dict.fromkeys(range(24, 32), 0), 106)])
def test_the_advised_class_is_the_usual_one_unless_the_table_sends_that_elsewhere(moved, setting):
    finding = check(changed(with_table(moved), nccl_conf={})).finding("pfc-priority-mismatch")
    assert f"NCCL_IB_TC={setting} " in finding.fix


def test_a_job_is_advised_the_hosts_class_where_that_is_protected():
    server = with_job(changed(gpu_server(1), nccl_conf={"NCCL_IB_TC": 96}), env={"NCCL_IB_TC": 160})
    assert "NCCL_IB_TC=96 " in only_finding(check(server)).fix


def test_a_forced_class_beats_the_jobs():
    assert not check(gpu_server(1, forced_class=106), env={"NCCL_IB_TC": "160"}).findings


def test_beside_a_vlan_the_gid_decides_whether_frames_are_tagged():
    env = {"NCCL_IB_SL": "3", "NCCL_IB_GID_INDEX": "1"}
    assert "priority 0" in check(vlan_server(trust="pcp"), env=env).finding("pfc-priority-mismatch").what
