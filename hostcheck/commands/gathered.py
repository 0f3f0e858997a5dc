"""`run --from REPORT`: shows a report that was gathered earlier, as its host would have."""

from collections.abc import Collection
from typing import Any, NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.config import load_config
from hostcheck.fleet.comparison import day_of, judged_again
from hostcheck.fleet.documents import documents_in
from hostcheck.fleet.stored_report import host_report, open_report, outcome_of
from hostcheck.outputs.html.markup import section, table
from hostcheck.outputs.html.page import closing_sections, finding_cards, page
from hostcheck.outputs.report import nagios
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.outputs.report.json import dump, outcome_fields
from hostcheck.outputs.report.text import headline, join_blocks, outcome_blocks, utc
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.engine import Outcome
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.hosts import HostReport


class GatheredReport(NamedTuple):
    document: dict[str, Any]
    report: HostReport
    outcome: Outcome

    @property
    def overview(self) -> list[str]:
        time = self.report.time
        return [*map(str, self.document["overview"]), *([f"As reported at {utc(time)}."] if time else [])]

    def render(self, form: str, screen: Screen) -> str:
        name, outcome = self.report.name, self.outcome
        if form == "text":
            heading = "\n".join([headline(name, outcome, screen), *map(screen.wrap, self.overview)])
            return join_blocks([heading, *outcome_blocks(outcome, screen)])
        if form == "json":
            coverage = {"coverage": outcome.coverage, "not_seen": [spot._asdict() for spot in outcome.blind_spots]}
            fields = outcome_fields(name, outcome)
            return dump(
                self.document | {key: fields[key] for key in ("status", "findings", "silenced", "checks")} | coverage
            )
        if form == "nagios":
            return nagios.render_outcome(outcome)
        if form == "html":
            headings = ("Part", "Address", "Model", "Slot", "Serial", "Firmware", "Switch port")
            rows = [
                (each.name, each.bdf, each.model, each.slot, each.serial, each.firmware, each.switch_port)
                for each in self.report.parts
            ]
            findings = section("Findings", finding_cards(fold_findings(outcome.findings)))
            parts = section("Parts", table(headings, rows) if rows else None)
            return page(name, outcome, self.overview, self.report.time, findings, parts, closing_sections(outcome))
        raise InputError(f"a report holds no counters, so --format {form} needs the host or a capture")


def open_gathered(data: bytes, source: str, config: str | None, rules: Collection[str] | None) -> GatheredReport:
    """Open a host's stored report. `rules` are the rules to show, or None for all."""
    documents = list(documents_in(data))
    if len(documents) > 1:
        raise InputError(f"{source} holds {len(documents)} reports. Use `hostcheck compare` for several reports")
    try:
        document = open_report(documents[0] if documents else None)
        report, stored = host_report(document, source), outcome_of(document)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    policy = Policy() if config is None else load_config(config, LiveSource()).policy
    outcome = judged_again(report, stored, policy, day_of(report.time))
    if rules is not None:
        outcome = outcome._replace(
            findings=tuple(finding for finding in outcome.findings if finding.rule in rules),
            checks=tuple(check for check in outcome.checks if check.rule in rules),
            silenced=tuple((finding, silence) for finding, silence in outcome.silenced if finding.rule in rules),
        )
    return GatheredReport(document, report, outcome)
