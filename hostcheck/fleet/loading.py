"""Loads a fleet's reports and captures, keeping only what a comparison needs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.names import natural
from hostcheck.fleet.documents import read_reports
from hostcheck.rules.finding import SEVERITIES, Finding
from hostcheck.rules.views.fleet.hosts import HostReport

SCHEMA = 1
_TEXT_OR_NONE = {str, type(None)}


class Loader:
    def __init__(self, check_capture: Callable[[str], Any]) -> None:
        """`check_capture` gives the report that `run --from` would."""
        self._check_capture = check_capture
        self._reports: list[HostReport] = []
        self.unreadable: list[tuple[str, str]] = []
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
        try:
            self._reports.append(_host_report(document, source))
        except InputError as error:
            self.unreadable.append((source, str(error)))

    def reports(self) -> list[HostReport]:
        """By name. Of one machine's reports the newest counts; machines that share a name are told apart."""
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


def _host_report(report: Any, source: str) -> HostReport:
    if isinstance(report, ValueError):
        raise InputError(str(report))
    if not isinstance(report, dict) or not isinstance(report.get("schema"), int) or "hosts" in report:
        raise InputError("it is not the report of a host")
    if report["schema"] > SCHEMA:
        raise InputError(f"it has schema {report['schema']}, and this hostcheck reads up to {SCHEMA}")
    try:
        return _parse(report, source)
    except BAD_JSON as error:
        raise InputError(f"the report is damaged ({type(error).__name__}: {error})") from None


def _parse(report: dict[str, Any], source: str) -> HostReport:
    inventory = report.get("inventory") or {}
    facts, settings, devices = inventory.get("facts", {}), inventory.get("settings"), {}
    if not _are_texts(facts.values()):
        devices = {key: value for key, value in facts.items() if not isinstance(value, str)}
        facts |= {key: tuple(sorted(value.keys())) for key, value in devices.items()}
    cables = sorted(
        ((place, name, switch, port) for place, name, switch, port in inventory.get("cables", ())),
        key=lambda cable: (len(cable[0]), cable[0]),
    )
    name, time, machine = report["host"], report.get("time"), inventory.get("machine")
    model = next((gpu.get("model") for gpu in report.get("gpus") or ()), None)
    skipped = tuple(check["rule"] for check in report["checks"] if check["result"] == "skipped")
    if not (
        _are_texts((name, *skipped, *(() if settings is None else settings.values())))
        and all(value and all(map(_are_texts, value.values())) for value in devices.values())
        and all(type(cable[0]) is type(cable[1]) is str and type(cable[2]) in _TEXT_OR_NONE for cable in cables)
        and type(model) in _TEXT_OR_NONE
        and isinstance(machine, int | None)
        and (time is None or 0 <= time < 1e11)
    ):
        raise TypeError("a field has the wrong type")
    if name in ("", "unknown"):  # as in a tool's output, which names no host
        name = os.path.basename(source.rstrip("/")).partition(".")[0] or source
    findings = tuple(map(_finding, report["findings"]))
    return HostReport(name, name, source, time, model, facts, devices, settings, cables, machine, findings, skipped)


def _are_texts(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= {str}


def _finding(fields: dict[str, Any]) -> Finding:
    severity, subjects = SEVERITIES[SEVERITIES.index(fields["severity"])], tuple(map(str, fields["subjects"]))
    return Finding(severity, "", str(fields["summary"]), subjects, (), "", rule=str(fields["rule"]))
