import re
import time
from datetime import datetime, timedelta
from enum import Enum
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError, IsAReport
from hostcheck.collectors.machine.system import read_clock
from hostcheck.commands import options
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.commands.history import Timeline, render_html, render_json, render_text
from hostcheck.outputs.terminal import complain, screen_for
from hostcheck.state.episodes import KEPT_SECONDS
from hostcheck.state.memory import MANUAL
from hostcheck.state.moment import moment_of
from hostcheck.state.store import store_of_host

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d|w|sec|min|(?:second|minute|hour|day|week)s?)"
_FORMS = '"2026-03-01 03:12", "03:12", "yesterday 23:00", a Unix time, or an age such as "12h" or "3d"'


class Format(str, Enum):
    text = "text"
    json = "json"
    html = "html"


def history(
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"Show only episodes that were open at or after this time: {_FORMS}."),
    ] = None,
    around: Annotated[str | None, typer.Option(metavar="TIME", help="Show only episodes near this time.")] = None,
    within: Annotated[
        str, typer.Option(metavar="DURATION", help="Look this far before and after the time given to --around.")
    ] = "1h",
    job: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Show only episodes during this job: 4711, slurm:4711 or ml/bert-0."),
    ] = None,
    capture: options.FromOption = None,
    form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text,
    output: options.OutputOption = None,
    host_root: options.HostRootOption = None,
) -> None:
    """Show this host's alarms of the last 90 days.

    Each episode of an alarm has its start, its end, its peak and the jobs that ran.

    \b
    Example:
      hostcheck history --around 03:12
    """
    try:
        target = Target(capture, None, host_root)
    except IsAReport as given:
        raise InputError(f"{given.name} is a report, which has no history. `hostcheck snapshot` records it") from None
    if target.store:
        target.store = store_of_host(target.source, complain)
    moment = moment_of(read_clock(target.source))
    now, reach = moment.time or time.time(), _duration(within)
    if reach is None:
        raise InputError(f'--within takes a duration such as "30m" or "2h", not "{within}"')
    starts, end = [], None
    if since is not None:
        starts.append(parse_time(since, now, "--since"))
    if around is not None:
        middle = parse_time(around, now, "--around")
        starts.append(middle - reach)
        end = middle + reach
    start = max(starts, default=None)
    episodes = target.episodes(moment)
    is_recorded = bool(episodes) or any(track != MANUAL for track in target.state().runs)
    if start is not None:
        episodes = [each for each in episodes if each.end is None or each.end >= start]
    if end is not None:
        episodes = [each for each in episodes if each.start <= end]
    if job is not None:
        names = {job, f"slurm:{job}", f"pod:{job}"}
        episodes = [each for each in episodes if not names.isdisjoint((*each.jobs, *each.subjects))]
    host = target.source.hostname().assuming("unknown")
    timeline = Timeline(host, now, episodes, start, end, job, is_recorded)
    if form is Format.text:
        deliver(render_text(timeline, screen_for(output)), output)
    else:
        deliver(render_json(timeline) if form is Format.json else render_html(timeline), output)


def parse_time(text: str, now: float, option: str) -> float:
    """Return the Unix time that a user means. A time without a zone is this machine's local time."""
    words = text.strip()
    try:
        if (age := _duration(words.removesuffix(" ago").removeprefix("-"))) is not None:
            return max(now - age, now - 2 * KEPT_SECONDS)
        if re.fullmatch(r"@?\d{9,10}(\.\d+)?", words):
            return float(words.removeprefix("@"))
        if words == "now":
            return now
        return _calendar_time(re.sub(r" ?(Z|UTC)$", "+00:00", words), now)
    except (ValueError, OverflowError):
        raise InputError(f'{option} takes {_FORMS}, not "{text}"') from None


def _duration(text: str) -> float | None:
    match = re.fullmatch(_DURATION, text)
    return float(match[1]) * _SECONDS[match[2][0]] if match else None


def _calendar_time(words: str, now: float) -> float:
    """Return the Unix time of a date or a time of day. A time of day alone means the last one that has passed."""
    match = re.fullmatch(r"(today|yesterday)? ?(\d\d?)?(:.*)?", words)
    if not match or not (match[1] or match[3]):
        return datetime.fromisoformat(words).timestamp()
    clock = datetime.fromisoformat(f"2000-01-01 {int(match[2] or 0):02}{match[3] or ':00'}")
    moment = datetime.combine(datetime.fromtimestamp(now, clock.tzinfo), clock.timetz())
    if match[1] == "yesterday" or (not match[1] and moment.timestamp() > now):
        moment -= timedelta(days=1)
    return moment.timestamp()
