"""What the pages of a host and of a fleet share: the frame, the verdict, findings and checks."""

from collections.abc import Iterable, Sequence

from hostcheck import __version__
from hostcheck.collectors.names import counted
from hostcheck.outputs.html.markup import Content, Html, folded, join, section, table, tag
from hostcheck.outputs.html.style import STYLE
from hostcheck.outputs.report.folding import unchecked_by_reason
from hostcheck.outputs.report.text import blind_spot_lines, state_of, tally, utc, when
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding import Finding

# Each state has a sign as well as a colour, for paper and for eyes that confuse red and green.
SIGNS = {"ok": "\u2713", "info": "i", "warning": "!", "critical": "\u2715"}
_RESULTS = {"pass": "passed", "fail": "failed", "skipped": "not checked", "not-applicable": "does not apply"}
_MOST_OPEN, _LONGEST_LABEL = 20, 40


def page(
    name: str,
    outcome: Outcome,
    lines: Iterable[str],
    moment: float | None,
    *sections: Content,
    counts: str = "",
    style: str = "",
) -> str:
    """Return a report's page. If `counts` is given, it replaces the tally of findings."""
    status = state_of(outcome)
    tone = status if status in SIGNS else "unknown"
    read = utc(moment) if moment else None
    header = tag(
        "header",
        tag("p", "hostcheck", read and f" \u00b7 {read}", css="quiet"),
        tag("h1", name, " ", badge(status) if status in SIGNS else tag("span", f"? {status}", css="badge unknown")),
        tag("p", counts or tally(outcome), css="tally"),
        (tag("p", tag("b", "Not seen: "), with_code(line)) for line in blind_spot_lines(outcome)),
        (tag("p", with_code(line)) for line in lines),
        css=tone,
    )
    return document(f"{name}: {status}", header, sections, style)


def document(title: str, header: Html, sections: Content, more_style: str = "") -> str:
    """Return a whole page that loads nothing and runs no script."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">\n"""
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta name="generator" content="hostcheck {__version__}">\n'
        f"{tag('title', f'{title} - hostcheck')}\n<style>{STYLE}{more_style}</style>\n</head>\n"
        f"{tag('body', header, tag('main', sections))}\n</html>\n"
    )


def badge(state: str) -> Html:
    return tag("span", "note" if state == "info" else f"{SIGNS[state]} {state}", css=f"badge {state}")


def with_code(text: str) -> Html:
    """Shows what stands between backticks as code."""
    return join(tag("code", part) if place % 2 else part for place, part in enumerate(text.split("`")))


def finding_cards(findings: Sequence[Finding]) -> Html:
    cards = [_card(number, finding) for number, finding in enumerate(findings, 1)]
    rest = cards[_MOST_OPEN:]
    return join([cards[:_MOST_OPEN], folded(counted(len(rest), "more finding"), rest) if rest else None])


def _card(number: int, finding: Finding) -> Html:
    commands = Html("\n".join(map(join, finding.commands)))
    is_crowd = len(finding.label) > _LONGEST_LABEL
    about = tag("span", f" \u00b7 {finding.scope}{when(finding)}", css="quiet")
    return tag(
        "article",
        tag("p", badge(finding.severity), " ", tag("code", finding.rule), about),
        [tag("h3", finding.what), tag("p", finding.label)] if is_crowd else tag("h3", finding.summary),
        tag("ul", (tag("li", line) for line in finding.evidence), css="evidence"),
        tag("p", tag("b", "Fix: "), with_code(finding.advice)),
        tag("pre", commands) if commands else None,
        css=finding.severity,
        id=f"finding-{number}",
    )


def closing_sections(outcome: Outcome) -> Html:
    """Return the sections for silenced findings, unchecked rules, and each rule's result."""
    silenced = [
        (tag("code", finding.rule), finding.summary, silence.reason, str(silence.until or ""))
        for finding, silence in outcome.silenced
    ]
    unchecked = [(why, ", ".join(rules)) for why, rules in unchecked_by_reason(outcome.checks).items()]
    titles = {rule.id: rule.title for rule in all_rules().values()}  # A stored report may name others.
    checks = [
        (tag("code", check.rule), tag("span", _RESULTS[check.result], css=check.result), titles.get(check.rule))
        for check in outcome.checks
    ]
    return join(
        [
            section("Silenced", table(("Rule", "Finding", "Reason", "Until"), silenced) if silenced else None),
            section("Not checked", table(("Why", "Rules"), unchecked, "halves") if unchecked else None),
            folded(f"The result of each rule ({len(checks)})", table(("Rule", "Result", "Looks for"), checks)),
        ]
    )
