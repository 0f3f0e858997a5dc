import copy

import pytest

from hostcheck import maintenance
from tests.builder import gpu_server
from tests.program.daemon.agents import Watched


@pytest.fixture
def watched():
    return Watched(gpu_server(4))


def test_a_plain_cycle_reads_counters_and_ports_and_asks_no_tool(watched):
    watched.server.nics[0].counters["port_xmit_packets"] = 7
    watched.cycle()
    assert watched.series("port_sent_packets_total")["nic=mlx5_0 port=1"] == 7
    assert not [path for path in watched.source.asked if "/commands/" in path]
    assert set(watched.source.queried) == {"ethtool", "kmsg"}
    assert not [path for path in watched.source.asked if "gids" in path or "current_link" in path]


def test_no_source_passes_its_age_and_the_gpu_tool_is_asked_once_in_five_minutes(watched):
    limits, asked = watched.series("source_max_age_seconds"), 0
    for _ in range(20):
        watched.cycle()
        asked += watched.asked_nvidia_smi
        ages = watched.series("source_age_seconds")
        assert all(ages[source] + 15 <= limits[source] for source in limits)
        assert ages["source=pci"] == ages["source=nvidia"]
    assert asked == 1


def test_a_setting_shows_within_its_age(watched):
    watched.server.nics[1].pfc = ()
    watched.cycle(4)
    assert watched.alarms == {"pfc-disabled"}


@pytest.mark.parametrize(
    ("field", "value", "rule"),
    [("state", "DOWN", "rdma-port-down"), ("mtu", 1500, "roce-mtu"), ("gbps", 200, "rdma-rate-degraded")],
)
def test_a_change_of_port_shows_at_once_and_is_logged_once(watched, capsys, field, value, rule):
    nic = watched.server.nics[1]
    healthy = getattr(nic, field)
    setattr(nic, field, value)
    watched.cycle()
    assert watched.alarms == {rule} and watched.asked_nvidia_smi
    watched.cycle()
    assert not watched.asked_nvidia_smi
    setattr(nic, field, healthy)
    watched.cycle()
    lines = [line for line in capsys.readouterr().err.splitlines() if rule in line]
    assert [line.split(": ")[1] for line in lines] == ["appeared", "cleared"]


def test_a_nic_that_vanishes_shows_at_once(watched):
    watched.server.remove(watched.server.nics[1])
    watched.cycle()
    assert "device-missing" in watched.alarms


def test_even_a_harmless_xid_renews_everything(watched):
    card = watched.server.gpus[0].pci.bdf[:-2]
    watched.server.kernel_log.append(f"[86410.0] NVRM: Xid (PCI:{card}): 13, Graphics Exception")
    watched.cycle()
    assert watched.asked_nvidia_smi and not watched.alarms
    watched.cycle()
    assert not watched.asked_nvidia_smi


def test_the_kernel_log_is_not_searched_while_it_is_followed():
    watched = Watched(gpu_server(2), is_told_of_xids=True)
    watched.cycle()
    assert "kmsg" not in watched.source.queried


def test_a_link_toggled_by_a_change_of_pfc_is_no_flap(watched):
    for nic in watched.server.nics:
        nic.pfc, nic.counters = (3, 4), {"link_down_events_phy": 1}
    watched.cycle()
    assert "rdma-link-flapping" not in watched.alarms


def test_rates_are_taken_over_a_minute_at_least(watched):
    watched.cycle(5)
    watched.server.nics[0].counters["rx_crc_errors_phy"] = 1
    for _ in range(8):
        watched.cycle()
        assert not watched.alarms
    watched.server.nics[0].counters["rx_crc_errors_phy"] = 50
    watched.cycle()
    assert watched.alarms == {"rdma-link-errors"}


def test_a_failed_refresh_is_unknown_and_not_the_old_value(watched):
    assert watched.series("rule_skipped")["rule=pfc-disabled"] == 0
    watched.server.files["/queries/dcb_rail1.json"] = None
    watched.cycle(4)
    assert watched.series("rule_skipped")["rule=pfc-disabled"] == 1
    assert not [labels for labels in watched.series("pfc_enabled") if "rail1" in labels]


def test_a_cycle_that_raises_claims_nothing_and_the_next_recovers(watched, monkeypatch, capsys):
    with monkeypatch.context() as broken:
        broken.setattr(watched.source, "listing", None)
        watched.cycle(2)
    assert watched.series("status") == {} and watched.series("stale") == {"": 1}
    assert watched.series("run_errors_total") == {"": 2} and capsys.readouterr().err.count("the check failed") == 1
    assert watched.latest.health().status == watched.latest.report().status == 503
    watched.cycle()
    assert watched.series("status") == {"": 0} and watched.latest.health().status == 200


def test_an_overdue_check_shows_beside_the_last_result(watched):
    watched.server.uptime += 61
    assert watched.latest.health().status == 503 and watched.series("stale") == {"": 1}
    assert watched.series("source_age_seconds")["source=counters"] == 61 and watched.series("status") == {"": 0}


def test_a_pause_reads_nothing_drops_findings_and_hides_the_work_done_in_it(watched, monkeypatch, tmp_path):
    monkeypatch.setattr(maintenance, "PAUSE_FILE", str(file := tmp_path / "pause"))
    nic = watched.server.nics[1]
    nic.state = "DOWN"
    watched.cycle()
    assert watched.series("finding")
    file.touch()
    watched.cycle(5)
    assert watched.source.asked == [] and watched.series("paused") == {"": 1}
    assert watched.series("finding") == watched.series("status") == {}
    assert watched.latest.health()[:2] == (200, b"paused\n") and watched.latest.report().status == 503
    nic.state, nic.counters = "ACTIVE", {"link_down_events_phy": 3}
    file.unlink()
    watched.cycle(2)
    assert watched.series("paused") == {"": 0} and not watched.alarms


def test_a_tool_that_failed_is_asked_again_at_the_next_cycle_and_only_a_second_failure_counts():
    server = gpu_server(2)
    failure = {"/commands/nvidia-smi_-q_-x": "Failed to initialize NVML", "/commands/nvidia-smi_-q_-x.status": "255"}
    server.files |= failure
    once, twice = Watched(copy.deepcopy(server)), Watched(server)
    assert not once.alarms
    once.server.files.clear()
    once.cycle()
    twice.cycle()
    assert (once.asked_nvidia_smi, once.alarms, twice.alarms) == (True, set(), {"gpu-driver-unresponsive"})


def test_a_tool_that_was_killed_is_asked_again_at_the_next_cycle():
    server = gpu_server(2)
    server.files |= {"/commands/nvidia-smi_-q_-x": "", "/commands/nvidia-smi_-q_-x.status": "-9"}
    watched = Watched(server)
    watched.cycle(2)
    assert not watched.alarms and watched.series("rule_skipped")["rule=gpu-errors"] == 1
    server.files.clear()
    watched.cycle()
    assert watched.series("rule_skipped")["rule=gpu-errors"] == 0
