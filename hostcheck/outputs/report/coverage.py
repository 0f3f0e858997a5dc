"""How much of the host a report rests on, for JSON."""

from typing import Any

from hostcheck.checking import Report
from hostcheck.rules.catalogue import rules_of


def coverage_fields(report: Report) -> dict[str, Any]:
    return {
        "coverage": report.outcome.coverage,
        "not_seen": [spot._asdict() for spot in report.outcome.blind_spots],
        "rule_count": len(rules_of("run")),  # A report with fewer checks was cut by --only or --skip.
        "config_notes": report.config_notes,
    }
