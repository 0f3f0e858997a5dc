import pytest

from hostcheck.rules.views.fabric.lossless import RocePorts
from tests.builder import gpu_server
from tests.checking import check, check_job_view

FACTORY = {"trust": "pcp", "pfc": (), "pause": True}


@pytest.fixture
def server():
    return gpu_server(4)


def only_finding(result):
    (finding,) = (finding for finding in result.findings if finding.is_alarm)
    return finding


@pytest.mark.parametrize(
    ("change", "rule", "command"),
    [
        ({"pfc": ()}, "pfc-disabled", "mlnx_qos -i rail1 --pfc 0,0,0,1,0,0,0,0"),
        ({"pfc": (5,)}, "pfc-priority-mismatch", "mlnx_qos -i rail1 --pfc 0,0,0,1,0,0,0,0"),
        ({"trust": "pcp"}, "pfc-priority-mismatch", "mlnx_qos -i rail1 --trust dscp"),
        ({"pfc": (), "pause": True}, "pfc-global-pause", "ethtool -A rail1 rx off tx off"),
        ({"pfc": (3, 4)}, "qos-inconsistent", "hostcheck qos"),
        ({"mtu": 1500}, "roce-mtu", "ip link set rail1 mtu 9000"),
        ({"address": None}, "roce-gid-invalid", "ip address show dev rail1"),
        (
            {"ecn": (0, 1, 2)},
            "ecn-disabled",
            "echo 1 | tee /sys/class/net/rail1/ecn/roce_rp/enable/3",
        ),
        (
            {"forced_class": 160},
            "pfc-priority-mismatch",
            "echo 106 | tee /sys/class/infiniband/mlx5_1/tc/1/traffic_class",
        ),
    ],
)
def test_one_odd_rail_gives_one_finding_with_its_fix(server, change, rule, command):
    vars(server.nics[1]).update(change)
    finding = only_finding(check(server))
    assert (finding.rule, finding.subjects[0], finding.commands[0]) == (rule, "mlx5_1", command)


@pytest.mark.parametrize(
    ("rails", "mode", "alarms"),
    [
        (FACTORY, "auto", {"pfc-disabled"}),
        ({"pfc": ()}, "auto", set()),
        ({"pfc": (), "pause": True}, "auto", set()),
        ({"pfc": ()}, "lossless", {"pfc-disabled"}),
        ({"pfc": (4,)}, "auto", {"pfc-priority-mismatch"}),
        ({"pfc": (4,)}, "lossy", set()),
        ({"pfc": (0,), "trust": "pcp"}, "auto", set()),
        ({"ecn": ()}, "auto", {"ecn-disabled"}),
        ({"ecn": ()}, "pfc-only", set()),
        ({"ecn": (3,)}, "auto", set()),
        ({"mtu": 1500}, "auto", set()),
        ({"link_layer": "InfiniBand"}, "lossless", set()),
    ],
)
def test_designs_and_faults_on_every_rail(rails, mode, alarms):
    assert check(gpu_server(2, **rails), config=f'[roce]\nmode = "{mode}"').alarms == alarms


def test_a_class_that_the_host_does_not_set_is_a_note_until_a_job_lacks_it(server):
    server.nccl_conf = {}
    result = check(server)
    assert (result.alarms, result.notes) == (set(), {"pfc-priority-mismatch"})
    server.add_job(env={"NCCL_IB_TC": 106})
    assert not check(server).alarms
    server.add_job()
    finding = check(server).finding("pfc-priority-mismatch")
    assert (finding.severity, finding.scope, "pid:5000" in finding.subjects) == ("warning", "job", True)
    assert "NCCL_IB_TC=106" in finding.fix


def test_an_inbox_driver_leaves_ecn_unchecked():
    assert check(gpu_server(2, ecn=None)).results["ecn-disabled"] == "skipped"


def test_a_lossless_priority_needs_a_buffer(server):
    path = "/queries/dcb_rail0.json"
    server.files[path] = server.tree().files[path].replace(b"156096", b"0")
    assert "buffer of size 0" in only_finding(check(server)).what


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


@pytest.mark.parametrize(
    ("driver", "switch"),
    [("bnxt_en", "bnxt_re/mlx5_0/ports/1/cc/ecn_enable"), ("ice", "irdma/mlx5_0/roce_dcqcn_enable")],
)
def test_other_vendors_show_ecn_in_configfs(driver, switch):
    server = gpu_server(1, ecn=None)
    server.nics[0].pci.driver = driver
    server.files[f"/sys/kernel/config/{switch}"] = "0x0\n"
    assert f"/sys/kernel/config/{switch}" in check(server).finding("ecn-disabled").fix
    server.files[f"/sys/kernel/config/{switch}"] = "0x1\n"
    assert check(server).results["ecn-disabled"] == "pass"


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


def stack(server, nic, name, kind, lowers, gids):
    """Put an interface above others, and make it that of some of a NIC's GIDs."""
    folder = f"/sys/class/net/{name}"
    server.files |= {f"{folder}/uevent": f"DEVTYPE={kind}\n", f"{folder}/mtu": "9000", f"{folder}/ifindex": "90"}
    server.links |= {f"{folder}/lower_{lower}": f"/sys/class/net/{lower}" for lower in lowers}
    ndevs = f"{nic.pci.folder}/infiniband/{nic.name}/ports/1/gid_attrs/ndevs"
    server.files |= {f"{ndevs}/{index}": name for index in gids}


def test_each_member_of_a_bond_is_checked():
    server = gpu_server(1)
    second = server.add_nic(server.devices[1], pfc=())
    server.files["/sys/class/infiniband/mlx5_1"] = None
    stack(server, server.nics[0], "bond0", "bond", ["rail0", "rail1"], range(4))
    assert only_finding(check(server)).label == "mlx5_0 (rail1)"
    second.pfc, second.state = (3,), "DOWN"
    assert "bond member rail1 is down" in only_finding(check(server)).what


def test_on_a_vlan_pcp_follows_the_service_level():
    server = gpu_server(1, trust="pcp")
    stack(server, server.nics[0], "rail0.7", "vlan", ["rail0"], [2, 3])
    assert not check(server).alarms
    assert check(server, env={"NCCL_IB_SL": "3"}).report.views[RocePorts].all[0].priorities == [3]
    assert "NCCL_IB_SL=3" in only_finding(check(server, env={"NCCL_IB_SL": "1"})).fix


def test_a_virtual_function_with_no_dcb_is_unchecked():
    server = gpu_server(1, name="rocep1s0f0v1")
    server.files["/queries/dcb_rail0.json"] = None
    result = check(server)
    assert (result.alarms, result.results["pfc-disabled"]) == (set(), "skipped")


@pytest.mark.parametrize(("index", "kind"), [(1, "link-local"), (2, "RoCE v1"), (5, "empty"), (200, "empty")])
def test_a_pinned_gid_must_be_routable_roce_v2(server, index, kind):
    assert check(server, env={"NCCL_IB_GID_INDEX": str(index)}).finding("roce-gid-invalid").what.endswith(kind)


def test_an_old_nccl_needs_its_gid_pinned(server):
    server.files["/usr/lib64/libnccl.so.2.18.1"] = ""
    server.links["/usr/lib64/libnccl.so.2"] = "libnccl.so.2.18.1"
    assert not check(server).alarms
    assert "NCCL_IB_GID_INDEX=3" in check_job_view(server).finding("roce-gid-invalid").fix


def test_rails_in_one_subnet_must_not_answer_for_each_other(server):
    for number, nic in enumerate(server.nics):
        nic.address = f"198.18.0.{number + 1}/24"
    server.nics[0].arp_ignore = 1
    assert {"mlx5_0", "mlx5_1"} & check(server).subjects("roce-arp-flux") == {"mlx5_1"}
    server.files["/proc/sys/net/ipv4/conf/all/arp_ignore"] = "2"
    assert not check(server).alarms


def test_a_hostile_interface_name_stays_one_word_in_a_command(server):
    server.nics[1].netdev, server.nics[1].mtu = "a;$(b)", 1500
    assert check(server).finding("roce-mtu").commands == ("ip link set 'a;$(b)' mtu 9000",)
