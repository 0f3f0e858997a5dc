"""The report about a job as one page, with a grid of hosts and ranks in which the odd ones stand out."""

from collections.abc import Collection, Sequence

from hostcheck.job.judging import JobReport
from hostcheck.outputs.fleet.causes import causes_html
from hostcheck.outputs.html.markup import Html, join, section, tag
from hostcheck.outputs.html.page import closing_sections, finding_cards, page
from hostcheck.outputs.job.answer import HostRow, host_rows, reasons, scope_line, state_line, suspects, traffic_line
from hostcheck.rules.views.sampled.job import SeenRank
from hostcheck.rules.views.sampled.wording import whereabouts

_LEGEND = {"blamed": "delays the job", "usual": "not suspected", "unread": "its stack was not read"}
_STYLE = """
.ranks { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); gap: .4rem; }
.ranks > div { padding: .4rem .6rem; border: 1px solid var(--line); border-radius: 6px; background: var(--card); }
.ranks > :is(.warning, .critical) { border: 2px solid var(--tone); background: var(--tint); }
.ranks > .missing { border-style: dashed; }
.ranks span { display: flex; flex-wrap: wrap; gap: 2px; }
.ranks small { display: block; color: var(--tone); overflow-wrap: anywhere; }
.rank { display: inline-block; min-width: 2.5em; min-height: 1em; border-radius: 3px; text-align: center; }
.rank { background: var(--calm); font-style: normal; font-size: .8rem; }
.rank.unread { background: var(--line); }
.rank.blamed { background: var(--critical); color: var(--card); font-weight: 700; outline: 2px solid var(--text); }
.key { display: flex; flex-wrap: wrap; gap: 0 1.2rem; margin-top: .6rem; color: var(--quiet); }
.key .rank { min-width: 1em; margin-right: .4em; }
"""


def render(report: JobReport) -> str:
    rows, blamed = host_rows(report), suspects(report)
    legend = tag("p", (tag("span", tag("i", css=f"rank {css}"), text) for css, text in _LEGEND.items()), css="key")
    grid = [tag("div", (_host(row, blamed) for row in rows), css="ranks"), legend if report.ranks else None]
    return page(
        report.title,
        report.outcome,
        filter(None, [scope_line(report), traffic_line(report)]),
        report.time,
        section("Causes", causes_html(report.causes) if len(report.outcome.findings) > 1 else None),
        section("Hosts and ranks", grid if rows else None),
        section("Findings", finding_cards(report.outcome.findings)),
        closing_sections(report.outcome),
        counts=" ".join([state_line(report), *reasons(report)]),
        style=_STYLE,
    )


def _host(row: HostRow, blamed: Collection[str]) -> Html:
    remark = tag("small", row.remark) if row.tone != "ok" else None
    return tag("div", tag("b", row.name), tag("span", _cells(row.ranks, blamed)), remark, css=row.tone)


def _cells(ranks: Sequence[SeenRank], blamed: Collection[str]) -> Html:
    cells = []
    for rank in ranks:
        sample = rank.sample
        css = "blamed" if rank.id in blamed else "usual" if rank.frames else "unread"
        title = f"pid {sample.pid}: {whereabouts(rank)}" if sample.pid else sample.state
        cells.append(tag("i", "?" if sample.number is None else str(sample.number), css=f"rank {css}", title=title))
    return join(cells)
