"""The report about a job as text: the answer, the causes, the hosts, and then each finding with what to do."""

from hostcheck.collectors.ranges import write_ranges
from hostcheck.job.judging import JobReport
from hostcheck.outputs.fleet.causes import causes_text
from hostcheck.outputs.job.answer import host_rows, reasons, scope_line, state_line, traffic_line
from hostcheck.outputs.report.text import blind_spot_lines, join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen
from hostcheck.rules.finding import SEVERITIES
from hostcheck.rules.odd_ones import group_by
from hostcheck.rules.units import ranks_in_words
from hostcheck.rules.views.fleet.hosts import host_list

_MOST_FINDINGS, _MOST_HOST_LINES, _LONGEST_RANKS = 12, 12, 60


def render(report: JobReport, screen: Screen) -> str:
    outcome, state = report.outcome, state_line(report)
    style = SEVERITIES[outcome.status] if outcome.status else "ok" if report.state == "running" else "bold"
    heading = [screen.wrap(" ".join([state, *reasons(report)])).replace(state, screen.paint(state, style), 1)]
    heading += filter(None, [screen.wrap(scope_line(report)), screen.wrap(traffic_line(report))])
    heading += [screen.wrap(line, "Not seen: ") for line in blind_spot_lines(outcome)]
    # One cause with one finding would only be said a third time.
    causes = causes_text(report.causes, screen) if len(outcome.findings) > 1 else ""
    shown = outcome._replace(
        findings=outcome.findings[:_MOST_FINDINGS],
        checks=tuple(check for check in outcome.checks if check.rule.startswith("job-")),
    )
    blocks = ["\n".join(heading), causes, _hosts(report, screen), *outcome_blocks(shown, screen)]
    if rest := outcome.findings[_MOST_FINDINGS:]:
        blocks.append(f"--format json or html shows {len(rest)} more findings.")
    return join_blocks(blocks)


def _hosts(report: JobReport, screen: Screen) -> str:
    """Return a line for each group of hosts that are in the same state."""
    groups = list(group_by(host_rows(report), lambda row: row.remark).items())
    lines = ["Hosts:"] if groups else []
    for remark, rows in groups[:_MOST_HOST_LINES]:
        numbers = [rank.sample.number for row in rows for rank in row.ranks if rank.sample.number is not None]
        listed = write_ranges(numbers, ", ")
        ranks = f" ({ranks_in_words(numbers)})" if 0 < len(listed) <= _LONGEST_RANKS else ""
        lines.append(screen.wrap(f"{host_list(row.name for row in rows)}{ranks}: {remark}", "  "))
    if rest := groups[_MOST_HOST_LINES:]:
        lines.append(f"  and {sum(len(rows) for _, rows in rest)} more")
    return "\n".join(lines)
