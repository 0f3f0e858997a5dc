"""A host's episodes as a timeline, in text, JSON and HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck import __version__
from hostcheck.collectors.names import counted
from hostcheck.outputs.html.markup import Html, section, table, tag
from hostcheck.outputs.html.page import badge, document
from hostcheck.outputs.report.json import dump
from hostcheck.outputs.report.text import join_blocks, utc
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.finding_json import SCHEMA
from hostcheck.state.episodes import Episode, encode_episode

_NOT_RECORDED = "No history has been recorded. Only the timer (`hostcheck systemd install`) and `serve` record it."
_MOST_NAMED_JOBS = 8
_STYLE = """
.track { position: relative; height: 1rem; min-width: 16rem; }
.track a { position: absolute; top: 0; bottom: 0; min-width: 4px; border-radius: 2px; background: var(--tone); }
.axis { display: flex; justify-content: space-between; gap: 1rem; }
.timeline td { width: 65%; vertical-align: middle; }
"""


class Timeline(NamedTuple):
    """The episodes that were asked for, oldest first, and how they were chosen."""

    host: str
    now: float
    episodes: Sequence[Episode]
    start: float | None
    end: float | None
    job: str | None
    is_recorded: bool  # False if neither the timer nor `serve` has run


def render_json(timeline: Timeline) -> str:
    fields = {"schema": SCHEMA, "version": __version__, "host": timeline.host, "time": round(timeline.now)}
    return dump(fields | {"recorded": timeline.is_recorded, "episodes": list(map(encode_episode, timeline.episodes))})


def render_text(timeline: Timeline, screen: Screen) -> str:
    blocks = [screen.wrap(f"{timeline.host}: {_summary(timeline)}")]
    for episode in timeline.episodes:
        severity = screen.paint(episode.severity.upper(), episode.severity)
        lines = [f"{utc(episode.start)}  {severity} {printable(episode.rule)}, {_length(episode, timeline.now)}"]
        lines.append(screen.paint(screen.wrap(episode.summary, "  "), "bold"))
        lines += [screen.wrap(line, "  - ") for line in episode.evidence]
        if episode.jobs:
            lines.append(screen.wrap(_jobs(episode), "  Jobs: "))
        blocks.append("\n".join(lines))
    return join_blocks(blocks)


def render_html(timeline: Timeline) -> str:
    header = tag(
        "header",
        tag("p", f"hostcheck history \u00b7 {utc(timeline.now)}", css="quiet"),
        tag("h1", timeline.host),
        tag("p", _summary(timeline), css="tally"),
        css="unknown",
    )
    cards = [_card(number, episode, timeline.now) for number, episode in enumerate(timeline.episodes)]
    sections = section("Timeline", _chart(timeline) if cards else None), section("Episodes", cards)
    return document(f"{timeline.host}: history", header, sections, _STYLE)


def _summary(timeline: Timeline) -> str:
    if not timeline.is_recorded:
        return _NOT_RECORDED
    if timeline.start is None:
        period = "in the last 90 days"
    elif timeline.end is None:
        period = f"since {utc(timeline.start)}"
    else:
        period = f"between {utc(timeline.start)} and {utc(timeline.end)}"
    if timeline.job:
        period += f" while job {timeline.job} ran"
    if not timeline.episodes:
        return f"No episode {period}."
    still_open = sum(episode.end is None for episode in timeline.episodes)
    return f"{counted(len(timeline.episodes), 'episode')} {period}" + (
        f", {still_open} still open." if still_open else "."
    )


def _length(episode: Episode, now: float) -> str:
    times = f", {episode.occurrences} times" if episode.occurrences > 1 else ""
    if episode.end is None:
        age = f" after {_duration(now - episode.start)}" if now - episode.start >= 1 else ""
        return f"still open{age}{times}"
    if episode.end == episode.start:
        return "seen in one check"
    return f"for {_duration(episode.end - episode.start)}{times}, until {utc(episode.end)}"


def _duration(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(max(0, round(seconds)), "second")


def _jobs(episode: Episode) -> str:
    more = len(episode.jobs) - _MOST_NAMED_JOBS
    return ", ".join(episode.jobs[:_MOST_NAMED_JOBS]) + (f" and {more} more" if more > 0 else "")


def _card(number: int, episode: Episode, now: float) -> Html:
    when = tag("span", f" \u00b7 {utc(episode.start)}, {_length(episode, now)}", css="quiet")
    return tag(
        "article",
        tag("p", badge(episode.severity), " ", tag("code", episode.rule), when),
        tag("h3", episode.summary),
        tag("ul", (tag("li", line) for line in episode.evidence), css="evidence"),
        tag("p", tag("b", "Jobs: "), _jobs(episode)) if episode.jobs else None,
        css=episode.severity,
        id=f"episode-{number}",
    )


def _chart(timeline: Timeline) -> Html:
    """Each fault has a row, and each of its episodes a bar that links to its card."""
    first = timeline.start or timeline.episodes[0].start
    last = max(min(timeline.end or timeline.now, timeline.now), first + 1)

    def percent(time: float) -> float:
        return 99 * min(max((time - first) / (last - first), 0), 1)

    rows: dict[tuple[str, str], list[Html]] = {}
    for number, episode in enumerate(timeline.episodes):
        left, right = percent(episode.start), percent(episode.end or last)
        bar = tag(
            "a",
            css=episode.severity,
            href=f"#episode-{number}",
            title=f"{episode.severity}, {utc(episode.start)}: {episode.summary}",
            style=f"left: {left:.2f}%; width: {right - left:.2f}%",
        )
        rows.setdefault((episode.rule, episode.subjects[0] if episode.subjects else ""), []).append(bar)
    axis = tag("div", tag("span", utc(first)), tag("span", utc(last)), css="axis")
    cells = [
        ([tag("code", rule), " ", tag("span", subject, css="quiet")], tag("div", bars, css="track"))
        for (rule, subject), bars in rows.items()
    ]
    return table(("Fault", axis), cells, "timeline")
