"""A fleet's comparison as JSON. docs/fleet.md lists the fields."""

from hostcheck.fleet.comparison import NAME, Comparison
from hostcheck.fleet.progress import COURSES
from hostcheck.fleet.verdicts import HostVerdict
from hostcheck.outputs.fleet.causes import cause_fields
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.rules.finding import Finding
from hostcheck.rules.views.fleet.cabling import LeafGroups
from hostcheck.rules.views.fleet.drift import FieldTallies


def render(comparison: Comparison) -> str:
    fleet, views, overall = comparison.fleet, comparison.views, comparison.overall
    kinds = []
    for kind, tallies in views[FieldTallies].by_kind:
        hosts = [report.label for report in kind.reports]
        kinds.append({"hardware": str(kind), "hosts": hosts, "usual": {tally.key: tally.usual for tally in tallies}})
    fields: dict[str, object] = {
        "time": comparison.time,
        "coverage": "partial" if overall.blind_spots else "full",
        "causes": [cause_fields(cause) for cause in comparison.causes],
        "by_host": {label: verdict.state for label, verdict in comparison.verdicts.items()},
        "faults": {label: _faults(verdict) for label, verdict in comparison.verdicts.items() if verdict.faults},
        "hosts": [report.label for report in fleet.reports],
        "reference": fleet.reference and fleet.reference.label,
        "missing": fleet.missing,
        "old": [report.label for report in fleet.reports if report.is_old],
        "no_earlier_reading": [report.label for report in fleet.reports if report.lacks_earlier_reading],
        "unreadable": [{"file": file, "reason": reason} for file, reason in fleet.unreadable],
        "kinds": kinds,
        "pods": [
            {"leaves": group.leaves, "hosts": group.labels} for group in views[LeafGroups].all if group.is_by_rails
        ],
        "host_findings": [count._asdict() for count in comparison.own_findings],
        "host_skipped": {rule: len(hosts) for rule, hosts in comparison.own_skipped.items()},
    }
    if (changes := comparison.changes) is not None:
        by_course: dict[str, list[object]] = {course: [] for course in COURSES}
        for change in changes:
            by_course[change.course].append({"host": change.host} | _brief(change.fault))
        fields["since_before"] = by_course
    fields["checks"] = outcome_fields(NAME, comparison.outcome)["checks"]
    return dump(outcome_fields(NAME, overall) | fields)


def _faults(verdict: HostVerdict) -> list[dict[str, object]]:
    faults = []
    for fault in verdict.faults:
        drifts = [drift.what for rule, drift in verdict.repeats if rule == fault.rule]
        faults.append(_brief(fault) | {"drift": drifts})
    return faults


def _brief(fault: Finding) -> dict[str, object]:
    fleet_rules = ("fleet-drift", "rail-miscabled")
    subjects = fault.named("topic") if fault.rule in fleet_rules or not fault.subjects else fault.subjects
    return {
        "id": fault.id,
        "rule": fault.rule,
        "severity": fault.severity,
        "subjects": subjects,
        "summary": fault.summary,
    }
