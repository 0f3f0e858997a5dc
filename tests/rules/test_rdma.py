import pytest

from tests.builder import gpu_server
from tests.checking import check, check_job_view, later


@pytest.fixture
def server():
    return gpu_server(4)


def grown(server, seconds=60, config="", **counters):
    after = later(server, seconds)
    after.nics[1].counters |= counters
    return check(after, since=server, config=config)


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


def test_a_slow_rail_is_told_by_its_siblings_or_its_past(server):
    server.nics[2].gbps = 200
    assert check(server).subjects("rdma-rate-degraded") == {"mlx5_2", server.nics[2].pci.bdf}
    assert not check(gpu_server(1, gbps=200)).alarms
    assert check(gpu_server(1, gbps=200), state=check(gpu_server(1)).state).alarms == {"rdma-rate-degraded"}


def test_slow_rails_are_found_though_they_are_the_most(server):
    for nic in server.nics[:3]:
        nic.gbps = 200
    slow = [finding.label for finding in check(server).findings if finding.rule == "rdma-rate-degraded"]
    assert slow == ["mlx5_0", "mlx5_1", "mlx5_2"]


def test_one_faster_card_of_another_model_makes_no_rail_slow(server):
    server.nics[0].gbps, server.nics[0].pci.device = 800, 0x1023
    assert "rdma-rate-degraded" not in check(server).alarms


def test_of_two_firmwares_the_older_is_flagged():
    server = gpu_server(2, firmware="28.10.1")
    server.nics[1].firmware = "28.9.1"
    assert check(server).finding("rdma-firmware-mismatch").label == "mlx5_1"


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


def test_a_lossy_fabric_may_lose_packets():
    assert not grown(gpu_server(2, pfc=()), packet_seq_err=10**6, rx_prio3_discards=50).findings


def test_thresholds_can_be_set(server):
    assert not grown(server, config="[thresholds]\nlink_downs = 3", link_downed=2).findings


def test_an_inbox_driver_that_ignores_notifications_has_ecn_off():
    assert grown(gpu_server(2, ecn=None), rp_cnp_ignored=5000).alarms == {"ecn-disabled"}


def test_totals_are_never_judged(server):
    server.nics[1].counters = {"symbol_error": 60000, "link_downed": 40}
    assert check(server).results["rdma-link-errors"] == "skipped"
    assert grown(server).results["rdma-link-errors"] == "pass"


def test_a_short_interval_is_unchecked(server):
    assert grown(server, seconds=5, link_downed=1).results["rdma-link-flapping"] == "skipped"


def test_a_wrap_or_a_saturated_counter_is_unchecked(server):
    server.nics[1].counters = {"local_ack_timeout_err": 2**32 - 5, "excessive_buffer_overrun_errors": 15}
    result = grown(server, local_ack_timeout_err=700)
    assert not result.findings
    assert result.why_unchecked("rdma-transport-errors") == {"the counter has restarted"}
    assert result.why_unchecked("rdma-link-errors") == {"the counter is saturated"}


@pytest.mark.parametrize("cause", ["reboot", "driver reload", "PFC change"])
def test_a_link_that_an_operator_took_down_has_not_flapped(server, cause):
    after = later(server)
    for nic in after.nics:
        nic.counters["link_down_events_phy"] = nic.counters["link_downed"] = 1
        nic.pfc = (3, 4) if cause == "PFC change" else nic.pfc
        if cause == "driver reload":
            after.files[f"{nic.pci.folder}/net/{nic.netdev}/ifindex"] = f"7{nic.netdev[-1]}"
    after.boot_id = "boot-2" if cause == "reboot" else after.boot_id
    result = check(after, since=server)
    assert (result.findings, result.results["rdma-link-flapping"]) == ((), "skipped")


def test_memlock_counts_for_launchers_and_jobs_but_not_for_the_timer(server):
    server.add_process("self", "hostcheck", memlock=8 << 20)
    server.add_process(1, "systemd", memlock=8 << 20)
    assert not check(server).findings
    assert check_job_view(server).alarms == {"rdma-memlock-low"}
    server.add_process(900, "slurmd", memlock=65536)
    server.add_job(memlock=65536)
    assert check(server).subjects("rdma-memlock-low") >= {"pid:900", "pid:5000"}


def test_a_capability_lifts_the_limit_for_a_job_but_not_for_a_launchers_jobs(server):
    server.add_process("self", "hostcheck", memlock=65536)
    server.add_process(900, "containerd", memlock=65536)
    server.files |= {f"/proc/{pid}/status": "Uid: 0\nCapEff: 4000\nCpus_allowed_list: 0\n" for pid in ("self", 900)}
    assert not check_job_view(server).alarms
    assert check(server).subjects("rdma-memlock-low") == {"pid:900"}
