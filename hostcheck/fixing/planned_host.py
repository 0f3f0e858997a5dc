"""What a plan must know about its host. A live host, a capture and a stored report all give it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hostcheck.checking import Report
from hostcheck.rules.engine import Outcome
from hostcheck.rules.views.fleet.parts import Part, parts_of_host
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles


class PlannedHost(NamedTuple):
    """The host that a plan is for."""

    name: str
    time: float | None  # when it was read
    outcome: Outcome
    fabric_nics: Sequence[str]  # the script does not run while a job uses one of these
    parts: Sequence[Part]
    config_notes: Sequence[str] = ()
    caveats: Sequence[str] = ()  # what the plan lacks because of its input

    def with_only(self, rules: Collection[str]) -> "PlannedHost":
        """Leave out the findings and checks of all other rules."""
        findings = tuple(finding for finding in self.outcome.findings if finding.rule in rules)
        checks = tuple(check for check in self.outcome.checks if check.rule in rules)
        return self._replace(outcome=self.outcome._replace(findings=findings, checks=checks))


def planned_host(report: Report) -> PlannedHost:
    """Describe a host that has just been checked."""
    views, now = report.views, report.host.clock.now

    def fabric_nics() -> list[str]:
        return [nic.name for nic in views[Devices].nics if views[Roles].of(nic) == "fabric"]

    return PlannedHost(
        report.hostname,
        now and round(now),  # as a stored report has it
        report.outcome,
        views.attempt("the rails", fabric_nics) or (),
        views.attempt("the parts", lambda: list(parts_of_host(views, report.serials))) or (),
        report.config_notes,
    )
