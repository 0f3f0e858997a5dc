"""A fleet's comparison as JSON. docs/fleet.md lists the fields."""

from hostcheck.fleet.comparison import NAME, Comparison
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.rules.views.fleet.cabling import Pods
from hostcheck.rules.views.fleet.drift import FieldTallies


def render(comparison: Comparison) -> str:
    fleet, views = comparison.fleet, comparison.views
    fields = {
        "time": comparison.time,
        "hosts": [report.label for report in fleet.reports],
        "reference": fleet.reference and fleet.reference.label,
        "missing": fleet.missing,
        "unreadable": [{"file": file, "reason": reason} for file, reason in fleet.unreadable],
        "kinds": [
            {
                "hardware": str(kind),
                "hosts": [report.label for report in kind.reports],
                "usual": {tally.key: tally.usual for tally in tallies},
            }
            for kind, tallies in views[FieldTallies].by_kind
        ],
        "pods": [
            {"leaves": pod.leaves, "hosts": [report.label for report in pod.reports]}
            for pod in views[Pods].all
            if pod.is_by_rails
        ],
        "host_findings": [count._asdict() for count in comparison.own_findings],
        "host_skipped": {rule: len(hosts) for rule, hosts in comparison.own_skipped.items()},
    }
    return dump(outcome_fields(NAME, comparison.overall) | fields)
