"""Finds the reports that are too old or too incomplete to prove that their hosts are well."""

import time
from collections.abc import Iterator, Sequence

from hostcheck.rules.finding import BlindSpot
from hostcheck.rules.views.fleet.hosts import Fleet, HostReport

_DAY = 86400
_AGAIN = "gather its report again"


def newest_time(reports: Sequence[HostReport]) -> float | None:
    """Return the time of the newest report. A host whose clock is far ahead must not make all the others look old."""
    times = [report.time for report in reports if report.time]
    tomorrow = time.time() + _DAY
    return max([each for each in times if each < tomorrow] or times, default=None)


def with_doubts(fleet: Fleet) -> Fleet:
    """Return the fleet with each doubt as a blind spot of its report. A host with only a cut report is missing."""
    newest, cut = newest_time(fleet.reports), set(fleet.cut_short)
    reports = []
    for report in fleet.reports:
        age = newest - report.time if newest and report.time else 0
        if doubts := tuple(_doubts(report, age, report.name in cut)):
            report = report._replace(blind_spots=report.blind_spots + doubts, is_old=age > _DAY or report.name in cut)
        reports.append(report)
    names = [*fleet.missing, *(report.name for report in reports)]
    known = {name.lower().partition(".")[0] for name in names}
    unheard = [name for name in dict.fromkeys(fleet.cut_short) if name.lower().partition(".")[0] not in known]
    return fleet._replace(reports=reports, missing=[*fleet.missing, *unheard])


def _doubts(report: HostReport, age: float, has_cut_report: bool) -> Iterator[BlindSpot]:
    if age > _DAY:
        yield BlindSpot(f"the host as it is now (its report is {age / _DAY:.1f} days older than the newest)", _AGAIN)
    if has_cut_report:
        yield BlindSpot("a second report of this host (it is cut short)", _AGAIN)
    if report.rules_left_out:
        yield BlindSpot(
            f"the rules that --only or --skip left out ({report.rules_left_out})", f"{_AGAIN} with all rules"
        )
