"""A bug in one part costs only that part, and is reported."""

import json

import pytest

from hostcheck.checking import judge_with_state
from hostcheck.collectors import bugs
from hostcheck.collectors.fact import Cause, Known
from hostcheck.collectors.host import SECTIONS, collect
from hostcheck.collectors.job.nccl import Asked
from hostcheck.outputs.html import host as html_report
from hostcheck.outputs.metrics import prometheus
from hostcheck.outputs.report import json as json_report
from hostcheck.outputs.report import nagios, node_verdict, text
from hostcheck.outputs.terminal import Screen
from hostcheck.rules import inputs
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.drift_fields import FIELDS
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.state.memory import MANUAL, State
from tests.builder import gpu_server
from tests.checking import later
from tests.demo import faulty_server
from tests.sick_hosts import FAULTS


@pytest.fixture(autouse=True)
def _nothing_told_yet(monkeypatch):
    monkeypatch.setattr(bugs, "_told", set())


def broken(*_, **__):
    raise TypeError("a slip")


def test_a_type_error_in_a_parser_is_a_bug_and_debugging_shows_where(capsys):
    assert Known("1", "file").map(broken).cause is Cause.BUG
    assert "in broken" in capsys.readouterr().err


def test_without_debugging_a_bug_takes_one_line_once(capsys, monkeypatch):
    monkeypatch.delenv("HOSTCHECK_DEBUG")
    for _ in range(2):
        Known("1", "file").map(broken)
    (line,) = capsys.readouterr().err.splitlines()
    assert "a slip" in line


def test_each_section_needs_only_earlier_ones_and_by_their_types():
    given = {"asked": Asked, "needs_gpu": bool}
    for name, section in SECTIONS.items():
        assert all(section.read.__annotations__[need] == given[need] for need in section.needs), name
        given[name] = section.read.__annotations__["return"]


@pytest.mark.parametrize("section", SECTIONS)
def test_a_broken_collector_is_named_and_neither_raises_nor_passes_an_alarm(section, monkeypatch):
    before = gpu_server(2)
    earlier, hosts = collect(before.capture()), {}
    monkeypatch.setattr(SECTIONS[section], "read", broken)
    for rule, spoil in FAULTS.items():
        spoil(server := later(before))
        hosts[rule], _ = judge_with_state(collect(server.capture()), Policy(), State(), MANUAL, earlier=earlier)
    for rule, report in hosts.items():
        results = {check.rule: check.result for check in report.outcome.checks}
        assert {name for name, result in results.items() if result == "fail"} <= {rule, "qos-inconsistent"}, rule
        assert rule is None or results[rule] in ("fail", "skipped"), rule
    report, line = hosts[None], f"the {section} facts: TypeError"
    assert "pass" in {check.result for check in report.outcome.checks} or section == "rdma"
    assert json.loads(json_report.render(report))["errors"] == [f"{line}('a slip')"]
    assert line in text.render(report, Screen()) and line in html_report.render(report)
    assert "\nhostcheck_failed_parts 1" in prometheus.render(report) and nagios.render(report)


def test_a_broken_drift_field_costs_only_its_key(tmp_path, hostcheck, monkeypatch):
    def kernel(placement: Placement):
        broken()

    monkeypatch.setitem(FIELDS, "kernel", FIELDS["kernel"]._replace(read=kernel))
    ran = hostcheck("run", "--from", faulty_server().write(tmp_path), "--format", "json")
    report = json.loads(ran.out)
    assert ran.status == 2 and report["inventory"]["facts"].keys() & {"kernel", "bios"} == {"bios"}
    assert report["errors"] == ["the inventory's kernel: TypeError('a slip')"]


@pytest.mark.parametrize("form", ["text", "json", "html", "prometheus", "nagios"])
def test_a_broken_view_leaves_the_findings_that_do_not_need_it(form, tmp_path, hostcheck, monkeypatch):
    monkeypatch.setitem(inputs._views, Placement, broken)
    ran = hostcheck("run", "--from", faulty_server().write(tmp_path), "--format", form)
    assert ran.status == 2 and "pfc-disabled" in ran.out and "a slip" in ran.err


def test_a_broken_output_of_the_timer_leaves_the_others(tmp_path, hostcheck, monkeypatch):
    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(node_verdict, "render", broken)
    ran = hostcheck("systemd", "check", "--from", faulty_server().write(tmp_path / "host"))
    assert ran.status == 3 and "a slip" in ran.err
    assert json.loads((tmp_path / "state/report.json").read_text())["status"] == "critical"
    assert "\nhostcheck_status 2" in (tmp_path / "state/hostcheck.prom").read_text()
