import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from hostcheck.daemon import latest_result
from hostcheck.outputs.metrics import counters as counter_metrics
from hostcheck.outputs.metrics import devices as device_metrics
from hostcheck.outputs.metrics import jobs as job_metrics
from hostcheck.outputs.metrics import prometheus
from hostcheck.outputs.metrics.series import Metric, expose
from hostcheck.outputs.terminal import printable
from hostcheck.state.encoding import decode, encode
from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_golden
from tests.incidents import checked, paused, pausing
from tests.places import CHECKOUT
from tests.serving import series_of


def metrics(server, name, **options):
    return series_of(prometheus.render(check(server, **options).report), f"hostcheck_{name}")


def test_golden(hostcheck, tmp_path):
    server = gpu_server(2)
    server.nics[1].pci.link = (32, 8)
    server.nics[0].counters = {"port_xmit_data": 1000, "rx_prio3_pause_duration": 2_500_000}
    ran = hostcheck("run", "--from", server.write(tmp_path), "--format=prometheus", "--only=pcie-link-degraded")
    assert ran.status == 1
    assert_golden("metrics.prom", re.sub(r'version="[^"]*"', 'version="any"', ran.out))


def test_an_eight_rail_host_with_pfc_on_every_priority_stays_within_2000_series():
    text = prometheus.render(check(gpu_server(pfc=tuple(range(8)))).report)
    lines = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
    assert 800 < len(set(lines)) == len(lines) <= 2000


def test_a_finding_has_a_series_for_each_name_and_none_for_a_pid():
    server = gpu_server(2)
    server.add_job(uses_rdma=False, env={"NCCL_IB_DISABLE": "1"})
    result = check(server)
    assert any(name.startswith("pid:") for finding in result.findings for name in finding.subjects)
    text = prometheus.render(result.report)
    assert any("subject=process" in labels for labels in series_of(text, "hostcheck_finding"))
    assert not re.search(r"pid|\b5[01]00\b", re.sub(r"(?m)^hostcheck_(job|alarm)_.*", "", text))


def test_a_storms_source_and_its_victim_share_a_link_until_the_event_is_over():
    def links(report, role):
        series = series_of(prometheus.render(report), "hostcheck_alarm_link")
        return {re.search("link=(.*) role=", labels)[1] for labels in series if f"role={role}" in labels}

    source, victim = checked(pausing(1)).report, checked(paused(1), job=4712).report
    assert "pauses: switch leaf-1" in links(source, "source") & links(victim, "victim")
    held = tuple(finding._replace(last_seen=1) for finding in source.outcome.findings)
    assert not links(source._replace(outcome=source.outcome._replace(findings=held)), "source")


def test_a_finding_about_no_device_is_about_the_host():
    server = gpu_server(2)
    server.files["/commands/nvidia-smi_-q_-x"] = "Failed to initialize NVML: Unknown Error"
    assert "rule=gpu-driver-unresponsive scope=node severity=critical subject=host" in metrics(server, "finding")


def test_a_silenced_finding_is_only_counted():
    server = gpu_server(2)
    server.nics[1].pci.link = (32, 8)
    config = '[[silence]]\nrule = "pcie-link-degraded"\nreason = "riser on order"'
    assert metrics(server, "silenced_findings", config=config) == {"rule=pcie-link-degraded": 1}
    assert metrics(server, "finding", config=config) == {}


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("infiniband/mlx5_1/ports/1/counters/port_xmit_data", "port_sent_bytes_total"),
        ("infiniband/mlx5_1/ports/1/state", "port_up"),
        ("infiniband/mlx5_1/ports/1/rate", "port_rate_bytes_per_second"),
        ("net/rail1/ecn/roce_rp/enable/3", "ecn_enabled"),
        ("current_link_width", "pcie_link_lanes"),
        ("max_link_width", "pcie_link_expected_lanes"),
        ("aer_dev_fatal", "pcie_errors_total"),
    ],
)
def test_what_cannot_be_read_is_absent(file, name):
    server, config = gpu_server(2), '[nics]\nfabric = ["*"]'
    whole = metrics(server, name, config=config)
    server.files[f"{server.nics[1].pci.folder}/{file}"] = "rubbish"
    rest = metrics(server, name, config=config)
    assert len(rest) == len(whole) - 1 and rest.items() <= whole.items()


def test_unknown_pfc_and_hidden_ecn_are_absent():
    server = gpu_server(2, ecn=None)
    server.files["/queries/dcb_rail1.json"] = None
    assert {labels.split()[0] for labels in metrics(server, "pfc_enabled")} == {"netdev=rail0"}
    assert metrics(server, "ecn_enabled") == {}


def test_a_port_that_is_down_has_no_rate_and_a_saturated_counter_no_value():
    server = gpu_server()
    server.nics[1].state, server.nics[2].counters = "DOWN", {"symbol_error": 65535}
    assert metrics(server, "port_up")["nic=mlx5_1 port=1 role=fabric"] == 0
    assert "nic=mlx5_1 port=1 role=fabric" not in metrics(server, "port_rate_bytes_per_second")
    assert {"nic=mlx5_0 port=1", "nic=mlx5_2 port=1"} & set(metrics(server, "port_symbol_errors_total")) == {
        "nic=mlx5_0 port=1"
    }


@pytest.mark.parametrize("name", ["rx_prio3_pause_duration", "pfc_pri3_rx_duration_us", "rx_pripause_3_1us_count"])
def test_vendors_share_a_name_and_a_base_unit(name):
    server = gpu_server(1)
    server.files["/queries/ethtool_statistics_rail0.json"] = f'{{"{name}": 1500000}}'
    assert metrics(server, "port_pause_received_seconds_total") == {"netdev=rail0 nic=mlx5_0 port=1 priority=3": 1.5}


def test_a_link_drop_that_three_counters_saw_counts_once():
    server = gpu_server(1)
    server.nics[0].counters = dict.fromkeys(("link_downed", "link_down_events_phy", "carrier_down_count"), 1)
    assert sum(metrics(server, "port_link_downs_total").values()) == 1


def test_a_guests_made_up_links_are_left_out():
    server = gpu_server(2)
    server.is_guest = True
    assert metrics(server, "pcie_link_lanes") == {}


def test_each_track_counts_its_own_runs_across_the_state_file():
    server, state = gpu_server(1), None
    for track in ("timer", "manual", "timer"):
        state = decode(encode(check(server, state=state, track=track).state))
    assert metrics(server, "runs_total", state=state, track="timer") == {"": 3}


@given(st.text(st.one_of(st.sampled_from('"\\\n{},=\udc80'), st.characters()), min_size=1))
def test_text_from_a_host_stays_one_label(text):
    (family,) = text_string_to_metric_families(expose([Metric("some", "Some.")(1, name=text)]).decode())
    assert [(sample.labels, sample.value) for sample in family.samples] == [({"name": printable(text)}, 1)]


def test_the_manual_names_every_metric():
    manual = (CHECKOUT / "docs/metrics.md").read_text()
    found = [
        each for module in (prometheus, device_metrics, job_metrics, latest_result) for each in vars(module).values()
    ]
    names = [each.name.removeprefix("hostcheck_") for each in found if isinstance(each, Metric)]
    assert [name for name in (*names, *counter_metrics.COUNTERS) if f"`{name}`" not in manual] == []
