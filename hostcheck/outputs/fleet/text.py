"""A fleet's comparison for a terminal: who is in which state, each bad host with its faults, then the rest."""

from hostcheck.collectors.names import counted, fold
from hostcheck.fleet.comparison import Comparison
from hostcheck.fleet.progress import COURSES
from hostcheck.fleet.verdicts import STATES, State
from hostcheck.outputs.fleet.answer import (
    WORDS,
    Trouble,
    by_fault,
    caveats,
    leading_causes,
    progress_line,
    tally,
    troubles,
)
from hostcheck.outputs.fleet.causes import causes_text
from hostcheck.outputs.report.text import join_blocks, outcome_blocks, state_of
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.views.fleet.cabling import LeafGroups
from hostcheck.rules.views.fleet.hosts import HardwareGroups, host_list

_MOST_COMMANDS = 4
_HAS_A_PLAN = "`hostcheck fix` prints a script with the fixes. Add --persist to make them persistent."
_STYLES: dict[State, str] = {"fail": "critical", "warn": "warning", "partial": "bold", "missing": "bold", "pass": "ok"}


def render(comparison: Comparison, screen: Screen) -> str:
    notes = tuple(finding for finding in comparison.outcome.findings if not finding.is_alarm)
    unreadable = [screen.wrap(f"{file}: {reason}", "Not read: ") for file, reason in comparison.fleet.unreadable]
    return join_blocks(
        [
            _answer(comparison, screen),
            causes_text(leading_causes(comparison), screen),
            "\n".join(unreadable),
            _progress(comparison, screen),
            *(_trouble(trouble, screen) for trouble in troubles(comparison)),
            "\n".join(map(screen.wrap, caveats(comparison))),
            _plans(comparison, screen),
            "\n".join(map(screen.wrap, overview(comparison))),
            *outcome_blocks(comparison.outcome._replace(findings=notes), screen),
            _own_notes(comparison, screen),
        ]
    )


def _answer(comparison: Comparison, screen: Screen) -> str:
    state = state_of(comparison.overall)
    word = screen.paint(state.upper(), state if " " not in state else "bold")
    lines = [f"{counted(len(comparison.verdicts), 'host')}: {word}. {tally(comparison)}"]
    for each in STATES:
        if hosts := comparison.hosts(each):
            lead = f"  {WORDS[each]:<16}"
            lines.append(screen.wrap(fold(hosts), lead).replace(lead, screen.paint(lead, _STYLES[each]), 1))
    return "\n".join(lines)


def _progress(comparison: Comparison, screen: Screen) -> str:
    lines = [progress_line(comparison) or ""]
    for course in ("fixed", "unchecked", "new"):
        lead = f"  {COURSES[course].capitalize()}: "
        lines += [screen.wrap(f"{host_list(hosts)}: {line}", lead) for line, hosts in by_fault(comparison, course)]
    return "\n".join(lines)


def _trouble(trouble: Trouble, screen: Screen) -> str:
    word = WORDS[trouble.state].upper()
    title = screen.wrap(fold(trouble.hosts), f"{word} ").replace(word, screen.paint(word, _STYLES[trouble.state]), 1)
    lines = [title]
    for finding, repeats, is_new in trouble.faults:
        text = screen.wrap(f"{finding.severity} {finding.rule}{' (new)' if is_new else ''}, {finding.summary}", "  ")
        lines.append(
            text.replace("\n", "\n  ").replace(finding.severity, screen.paint(finding.severity, finding.severity), 1)
        )
        if repeats:
            lines.append(screen.wrap("; ".join(repeats), "    Compared with the fleet: "))
        if finding.advice:
            lines.append(screen.wrap(finding.advice, "    Fix: "))
        lines += [f"         {printable(command)}" for command in finding.commands[:_MOST_COMMANDS]]
        if more := len(finding.commands[_MOST_COMMANDS:]):
            lines.append(f"         and {more} more, which `hostcheck fix` prints on the host")
    return "\n".join([*lines, *(screen.wrap(remark, "  ") for remark in trouble.remarks)])


def _plans(comparison: Comparison, screen: Screen) -> str:
    """Point to `hostcheck fix` on the hosts that have a fix. A host cannot see its own drift, so drift has none."""
    hosts = []
    for label, verdict in comparison.verdicts.items():
        if any(step.at_boot for fault in verdict.faults for step in fault.steps):
            hosts.append(label)
    return screen.wrap(f"On {host_list(hosts)}, {_HAS_A_PLAN}") if hosts else ""


def overview(comparison: Comparison) -> list[str]:
    fleet, groups = comparison.fleet, comparison.views[LeafGroups].all
    lines = []
    for kind in comparison.views[HardwareGroups].all:
        lines.append(f"{host_list(each.label for each in kind.reports)}: {kind}.")
    if fleet.reference:
        lines.append(f"Compared with {fleet.reference.label}.")
    if railed := [group for group in groups if group.is_by_rails]:
        hosts = sum(len(group.reports) for group in railed)
        lines.append(
            f"The cabling is rail-optimised: {counted(hosts, 'host')} in {counted(len(railed), 'group')} of leaf "
            "switches."
        )
    elif any(len(group.reports) > 1 for group in groups):
        lines.append("The cabling is not rail-optimised.")
    return lines


def skipped_line(comparison: Comparison) -> str:
    """List the rules that hosts could not check, with the number of hosts."""
    rules: dict[int, list[str]] = {}
    for rule, hosts in comparison.own_skipped.items():
        rules.setdefault(len(hosts), []).append(rule)
    return " ".join(f"{', '.join(rules[count])} on {counted(count, 'host')}." for count in sorted(rules, reverse=True))


def _own_notes(comparison: Comparison, screen: Screen) -> str:
    notes = [count for count in comparison.own_findings if count.severity == "info"]
    lines = [
        screen.wrap(f"{count.rule} on {host_list(count.hosts)}, as {count.example}", "Note: ")
        if len(count.hosts) > 1
        else screen.wrap(f"{count.rule} on {count.example}", "Note: ")
        for count in notes
    ]
    return "\n".join(filter(None, [*lines, screen.wrap(skipped_line(comparison), "Not checked by the hosts: ")]))
