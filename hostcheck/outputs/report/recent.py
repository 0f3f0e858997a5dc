"""The report's one line about episodes that have ended."""

import time

from hostcheck.checking import Report


def recent_lines(report: Report) -> list[str]:
    """Return a line that points to `hostcheck history`, or none if no episode has ended in the last seven days."""
    if not report.recent_episodes:
        return []
    latest = max(report.recent_episodes, key=lambda episode: episode.end or 0)
    count, ended = len(report.recent_episodes), time.strftime("%F %H:%M UTC", time.gmtime(latest.end))
    which = (
        "1 episode ended in the last 7 days:"
        if count == 1
        else f"{count} episodes ended in the last 7 days, the latest"
    )
    return [f"{which} {latest.rule} at {ended}. See `hostcheck history`."]
