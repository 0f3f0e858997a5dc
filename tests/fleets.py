"""Builds fleets, as reports: `rack(6)` is six equal servers, to be changed and then compared."""

import json

from hostcheck.collectors.fact import Cause
from hostcheck.config import parse_config
from hostcheck.fleet.comparison import compare_fleet
from hostcheck.fleet.loading import ReportLoader
from hostcheck.outputs.report.json import report_fields
from hostcheck.rules.views.fleet.hosts import Fleet
from tests.builder import gpu_server
from tests.checking import check


def rack(hosts=5, gpus=4, name="gpu", **nic):
    return [gpu_server(gpus, f"{name}-{number:02}", **nic) for number in range(1, hosts + 1)]


def troubled_rack():
    servers = rack(6)
    servers[1].kernel = "6.8.0-51-generic"
    servers[2].nics[3].mtu = 1500
    servers[3].nics[0].switch, servers[3].nics[1].switch = "leaf-1", "leaf-0"
    servers[4].nccl_conf["NCCL_IB_DISABLE"] = 1
    return servers


def report_of(server):
    return report_fields(check(server).report)


def in_format_1(report):
    """The report with only the fields that format 1 had."""

    def only(entries, *names):
        return [{name: entry[name] for name in names if name in entry} for entry in entries]

    findings = only(
        report["findings"], "rule", "severity", "scope", "subjects", "summary", "evidence", "fix", "commands"
    )
    checks = only(report["checks"], "rule", "result", "reason", "unchecked")
    return report | {"schema": 1, "findings": findings, "checks": checks}


def write_reports(servers, folder):
    folder.mkdir(exist_ok=True)
    for server in servers:
        (folder / f"{server.hostname}.json").write_text(json.dumps(report_of(server), indent=2))
    return folder


def large_fleet(hosts):
    """Reports of 8-GPU hosts in pods of 32. One in 50 has one of four faults, and one in 500 swapped cables."""
    servers = rack(5, gpus=8)
    servers[1].kernel = "6.8.0-51-generic"
    servers[2].nics[3].mtu = 1500
    servers[3].nics[6].pfc = ()
    servers[4].remove(servers[4].gpus[5])
    texts = [json.dumps(report_of(server)) for server in servers]
    for number in range(hosts):
        report = json.loads(texts[0 if number % 50 != 7 else 1 + number // 50 % 4])
        report["host"], report["inventory"]["machine"] = f"gpu-{number:05}", number + 1
        for rail, cable in enumerate(report["inventory"]["cables"]):
            cable[2:] = f"pod{number // 32}-leaf{rail ^ (rail < 2 and number % 500 == 3)}", f"swp{number % 32}"
        yield report


def members_of(reports):
    loader = ReportLoader(check_capture=None)
    for number, report in enumerate(reports):
        loader.add_report(json.loads(json.dumps(report)), f"{number}.json")
    assert not loader.unreadable
    return loader.reports()


def compare(servers, *, reference=None, config=""):
    """The outcome of `hostcheck compare`, on servers or on their reports."""
    reports = members_of(each if isinstance(each, dict) else report_of(each) for each in servers)
    good = reference and members_of([report_of(reference)])[0]
    outcome = compare_fleet(Fleet(reports, good), parse_config([("test.toml", config)]).policy).outcome
    assert not [gap for each in outcome.checks for gap in each.unchecked if gap.why == Cause.BUG.value]
    return outcome


def alarms(outcome):
    return [finding.summary for finding in outcome.findings if finding.is_alarm]


def result(outcome, rule):
    return next(each.result for each in outcome.checks if each.rule == rule)
