"""Asks NCCL's RAS socket for the state of a job's communicators. The job writes the answer, so it is not trusted."""

import re
import socket
import time
from collections.abc import Collection, Sequence

from hostcheck.collectors.dumps.ras import parse_ras
from hostcheck.collectors.dumps.records import RasReport
from hostcheck.rules.views.dumps.ras import diagnose
from hostcheck.rules.views.sampled.samples import RasSample

DEFAULT_PORT = 28028
SECONDS_PER_ANSWER = 4
# A release that has no JSON refuses that command and answers in text.
_QUESTION = b"TIMEOUT 2\nSET FORMAT json\nSTATUS\n"
_ACKNOWLEDGEMENTS = re.compile(r"\A(?:OK\n|ERROR: .*\n)*")
_MOST_BYTES = 64 << 20
_MOST_TRIES = 8


def ask(port: int, pids: Collection[int], seconds: float) -> RasReport | None:
    """Return the report of the job that has one of these pids, or None if it gives none in time.

    All the ranks of one user share the port. So a question may reach a stopped rank, or another job.
    """
    end = time.monotonic() + seconds
    for _ in range(_MOST_TRIES):
        if time.monotonic() >= end:
            break
        try:
            reports = parse_ras(_ACKNOWLEDGEMENTS.sub("", _answer(port, end)))
        except (OSError, ValueError):
            continue
        if reports and _may_be_about(reports[-1], pids):
            return reports[-1]._replace(origin="NCCL's RAS")
    return None


def _answer(port: int, end: float) -> str:
    answer = bytearray()
    with socket.create_connection(("localhost", port), timeout=min(1, max(0.01, end - time.monotonic()))) as connection:
        connection.sendall(_QUESTION)
        # A rank that runs says OK at once, and only a report may take longer.
        while chunk := connection.recv(1 << 16):
            answer += chunk
            if len(answer) > _MOST_BYTES or time.monotonic() >= end:
                raise TimeoutError
            connection.settimeout(max(0.01, end - time.monotonic()))
    return answer.decode(errors="replace")


def _may_be_about(report: RasReport, pids: Collection[int]) -> bool:
    """Return whether a report may be about these pids.

    Only the JSON form lists every rank, so only it can prove to be another job's.
    """
    listed = {rank.process.pid for each in report.communicators for rank in each.ranks if rank.process}
    return not _lists_everything(report) or not listed.isdisjoint(pids)


def _lists_everything(report: RasReport) -> bool:
    return bool(report.communicators) and all(len(each.ranks) == each.size for each in report.communicators)


def summarize(reports: Sequence[RasReport]) -> RasSample | None:
    """Return what the first and the last answer show."""
    if not reports:
        return None
    launched = None
    if len(reports) > 1 and all(map(_lists_everything, reports)):
        before, after = _counts(reports[0]), _counts(reports[-1])
        launched = sum(max(0, count - before.get(key, 0)) for key, count in after.items())
    diagnosis = diagnose(reports)
    if not diagnosis or diagnosis.severity == "info":
        return RasSample(reports[-1].has_data, launched)
    return RasSample(True, launched, diagnosis.what, diagnosis.fix, diagnosis.evidence, diagnosis.ranks)


def _counts(report: RasReport) -> dict[tuple[str, str], int]:
    """Return the highest count of each collective in each communicator."""
    counts = {}
    for communicator in report.communicators:
        for collective, groups in communicator.counts.items():
            counts[communicator.hash, collective] = max((group.launched for group in groups), default=0)
    return counts
