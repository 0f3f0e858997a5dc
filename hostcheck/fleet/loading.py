"""Loads a fleet's reports and captures, keeping only what a comparison needs."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.names import natural
from hostcheck.fleet.documents import CutShort, read_reports
from hostcheck.fleet.stored_report import host_report, open_report
from hostcheck.rules.views.fleet.hosts import HostReport


class ReportLoader:
    def __init__(self, check_capture: Callable[[str], Any]) -> None:
        """`check_capture` returns the report that `run --from` would give for a capture."""
        self._check_capture = check_capture
        self._reports: list[HostReport] = []
        self.unreadable: list[tuple[str, str]] = []
        self.cut_short: list[str] = []  # hosts
        self.superseded: list[HostReport] = []

    def add(self, path: str) -> None:
        source, before = "standard input" if path == "-" else path, len(self._reports) + len(self.unreadable)
        try:
            documents = read_reports(path)
            for document in [self._check_capture(path)] if documents is None else documents:
                self.add_report(document, source)
        except InputError as error:
            self.unreadable.append((source, str(error).removeprefix(f"{path}: ").replace(f"{path} ", "it ", 1)))
        if before == len(self._reports) + len(self.unreadable):
            self.unreadable.append((source, "it holds no report"))

    def add_report(self, document: Any, source: str) -> None:
        if isinstance(document, CutShort) and document.host:
            self.cut_short.append(document.host)
        try:
            self._reports.append(host_report(open_report(document), source))
        except InputError as error:
            self.unreadable.append((source, str(error)))

    def reports(self) -> list[HostReport]:
        """Return the reports sorted by name.

        Of one machine's reports the newest counts, and machines that share a name are told apart.
        """
        named: dict[str, list[HostReport]] = {}
        for host in self._reports:
            named.setdefault(host.name, []).append(host)
        found: list[HostReport] = []
        for name in sorted(named, key=natural):
            found += named[name] if len(named[name]) == 1 else self._told_apart(named[name])
        return found

    def _told_apart(self, namesakes: list[HostReport]) -> Iterable[HostReport]:
        newest: dict[object, HostReport] = {}
        kept = []
        for host in sorted(namesakes, key=lambda each: -(each.time or 0)):
            first = newest.setdefault(host.machine or host.source, host)
            is_same = (first.facts, first.settings, first.cables) == (host.facts, host.settings, host.cables)
            if first is not host and host.machine and (is_same or (host.time or 0) < (first.time or 0)):
                self.superseded.append(host)
            else:
                kept.append(host)
        uses: Counter[str] = Counter()
        for host in kept:
            uses[host.source] += 1
            where = host.source + (f" #{uses[host.source]}" if uses[host.source] > 1 else "")
            yield host._replace(label=f"{host.name} ({where})") if len(kept) > 1 else host
