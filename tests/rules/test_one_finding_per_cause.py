import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.links import with_modules, with_switches
from tests.rules.results import as_json, grown, only_finding, placed
from tests.rules.servers import changed, odd_rail, with_job


def test_a_healthy_server_has_no_finding_and_passes_its_rules():
    server = with_modules(with_switches(gpu_server()))
    result = check(later(server), since=server)
    assert not result.findings
    assert set(result.results.values()) == {"pass", "not-applicable"}
    assert placed(result) == [(f"mlx5_{number}", "PIX") for number in range(8)]


@pytest.mark.parametrize(
    ("counters", "rule", "scope"),
    [
        ({"link_downed": 2, "carrier_down_count": 2, "local_ack_timeout_err": 900}, "rdma-link-flapping", "node"),
        ({"symbol_error": 5000}, "rdma-link-errors", "node"),
        ({"rx_crc_errors_phy": 30}, "rdma-link-errors", "node"),
        ({"local_ack_timeout_err": 900}, "rdma-transport-errors", "network"),
        ({"packet_seq_err": 5000, "port_xmit_packets": 10**7}, "rdma-transport-errors", "network"),
        ({"out_of_sequence": 5000, "port_rcv_packets": 10**7}, "rdma-transport-errors", "network"),
        ({"rx_prio3_pause_duration": 40_000_000}, "pfc-storm", "network"),
        ({"tx_prio3_pause_duration": 6_000_000}, "pfc-storm", "node"),
        ({"rx_prio3_discards": 1, "packet_seq_err": 5000}, "roce-lossless-drops", "network"),
    ],
)
def test_each_rising_counter_gives_one_finding_on_the_right_side(server, counters, rule, scope):
    findings = grown(server, **counters).findings
    assert [(finding.rule, finding.scope, finding.label) for finding in findings] == [(rule, scope, "mlx5_1")]


@pytest.mark.parametrize(
    "counters",
    [
        {"rx_prio3_pause": 10**6, "rx_prio3_pause_duration": 100_000, "np_cnp_sent": 10**6},
        {"rx_prio0_discards": 500},
        {"symbol_error": 3, "rx_crc_errors_phy": 1, "local_ack_timeout_err": 5},
        {"packet_seq_err": 5000, "port_xmit_packets": 10**9},
    ],
)
def test_a_busy_healthy_rail_raises_nothing(server, counters):
    assert not grown(server, **counters).findings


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
            "echo -1 | tee /sys/class/infiniband/mlx5_1/tc/1/traffic_class",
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
        ({"trust": "pcp", "pfc": (), "pause": True}, "auto", {"pfc-disabled"}),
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


def test_faults_of_two_rails_explain_nothing_of_each_other():
    server = odd_rail(pfc=())
    changed(server.nics[2], forced_class=104)
    assert [(each.rule, each.label) for each in check(server).findings] == [
        ("pfc-disabled", "mlx5_1"),
        ("qos-inconsistent", "mlx5_2"),
    ]


def test_faults_of_one_job_explain_nothing_of_each_other():
    server = with_job(gpu_server(2), env={"NCCL_IB_HCA": "mlx5_0", "NCCL_NET_GDR_LEVEL": "LOC"})
    assert check(server).alarms == {"nccl-hca-selection", "gpudirect-unavailable"}


def test_a_rule_whose_finding_was_explained_has_neither_passed_nor_failed():
    checks = {each["rule"]: each for each in as_json(check(odd_rail(pfc=())))["checks"]}
    assert checks["qos-inconsistent"] == {
        "explained_by": "pfc-disabled",
        "rule": "qos-inconsistent",
        "result": "not-applicable",
        "reason": "explained by pfc-disabled",
    }


def test_the_gravest_finding_comes_first():
    server = odd_rail(state="DOWN")
    server.nics[0].pci.link = (32, 8)
    assert [finding.severity for finding in check(server).findings] == ["critical", "warning"]
