"""The report as JSON. Fields are only ever added; docs/commands.md lists them."""

import json
from functools import partial
from typing import Any

from hostcheck import __version__
from hostcheck.checking import Report
from hostcheck.outputs.report.coverage import coverage_fields
from hostcheck.outputs.report.input_account import input_fields
from hostcheck.outputs.report.json_nics import nic_fields
from hostcheck.outputs.report.json_parts import repair_fields
from hostcheck.rules.engine import CheckResult, Outcome
from hostcheck.rules.finding_json import SCHEMA, encode_finding
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.fleet.inventory import Inventory
from hostcheck.rules.views.job.job_json import encode_launches
from hostcheck.rules.views.nccl.gpudirect import GpuDirects
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.nccl.software import Software, record
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.traffic.libraries import libraries_of, tcp_bytes_of, transport_of
from hostcheck.rules.views.traffic.routes import JobTraffic, Traffic

STATUS_NAMES = ("ok", "warning", "critical")


def render(report: Report) -> str:
    return dump(report_fields(report))


def dump(fields: object) -> str:
    return json.dumps(fields, indent=2) + "\n"


def outcome_fields(host: str, outcome: Outcome) -> dict[str, Any]:
    """What every report has, whatever it is about."""
    return {
        "schema": SCHEMA,
        "version": __version__,
        "host": host,
        "status": "unknown" if outcome.is_unknown else STATUS_NAMES[outcome.status],
        "findings": [encode_finding(finding) for finding in outcome.findings],
        "silenced": [
            encode_finding(finding) | {"reason": silence.reason, "until": silence.until and silence.until.isoformat()}
            for finding, silence in outcome.silenced
        ],
        "checks": [_check_fields(check) for check in outcome.checks],
    }


def _check_fields(check: CheckResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"rule": check.rule, "result": check.result}
    if check.unchecked:
        gaps: dict[str, dict[str, Any]] = {}
        for gap in check.unchecked:  # Gaps with the same reason are one entry, with the first one's origin.
            entry = gaps.setdefault(gap.why, {"subjects": [], "origin": gap.origin, "why": gap.why})
            entry["subjects"] = list(dict.fromkeys((*entry["subjects"], *gap.subjects)))
        fields["reason"] = "; ".join(f"{entry['origin']}: {why}" for why, entry in gaps.items())
        fields["unchecked"] = list(dict.fromkeys(name for gap in check.unchecked for name in gap.subjects))
        fields["gaps"] = list(gaps.values())
    elif check.explained_by:
        fields |= {"reason": f"explained by {check.explained_by}", "explained_by": check.explained_by}
    return fields


def report_fields(report: Report) -> dict[str, Any]:
    views, now = report.views, report.host.clock.now
    fields = outcome_fields(report.hostname, report.outcome) | {"time": now and round(now)}
    fields |= coverage_fields(report) | input_fields(report)
    fields["recent_episodes"] = len(report.recent_episodes)
    parts = {"gpus": _gpus, "nics": nic_fields, "nccl": _nccl, "jobs": _jobs, "inventory": _inventory}
    parts["versions"] = lambda views: record(views[Software].stacks[:1])
    for name, part in parts.items():
        fields[name] = views.attempt(f"the report's {name}", partial(part, views))
    fields |= repair_fields(report)
    if report.failures:
        fields["errors"] = [failure.origin for failure in report.failures.values()]
    return fields


def _gpus(views: Views) -> object:
    return [
        {
            "index": placed.gpu.number,
            "bdf": placed.gpu.bdf,
            "model": placed.gpu.model,
            "numa_node": placed.numa_node,
            "nic": placed.nic and placed.nic.name,
            "path": placed.path.or_none(),
        }
        for placed in views[Placement].gpus
    ]


def _nccl(views: Views) -> object:
    setup = views[NcclSetups].all[0]
    choice = views[TransportChoices].of(setup)
    return {
        "transport": choice.transport.assuming("unknown"),
        "devices": [nic.name for nic in choice.nics] if choice.transport.known else None,
        "gpudirect": views[GpuDirects].of(setup).for_every_gpu,
    }


def _jobs(views: Views) -> object:
    return [_job_fields(traffic, views) for traffic in views[Traffic].by_id.values()]


def _job_fields(traffic: JobTraffic, views: Views) -> object:
    return {
        "id": traffic.job.id,
        "pids": [rank.pid for rank in traffic.job.ranks],
        "launches": encode_launches(traffic.job.as_job(None)),
        "transport": transport_of(traffic),
        "tcp_bytes": tcp_bytes_of(traffic),
        "libraries": [library._asdict() for library in libraries_of(traffic)],
        "versions": record(views[Software].of(traffic.job)),
    }


def _inventory(views: Views) -> object:
    return views[Inventory]._asdict()
