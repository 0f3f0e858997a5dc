"""Reads a host's JSON report. One of an earlier format goes through `migration` first."""

import datetime
import marshal
import os
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.fleet.migration import RUN_AGAIN, WITNESSES, from_format_1
from hostcheck.rules.engine import CheckResult, Outcome
from hostcheck.rules.finding import BlindSpot, Unchecked
from hostcheck.rules.finding_json import SCHEMA, decode_finding
from hostcheck.rules.policy import Silence
from hostcheck.rules.views.fabric.ceiling import Ceiling
from hostcheck.rules.views.fabric.counter_growth import COUNTERS
from hostcheck.rules.views.fleet.hosts import HostReport
from hostcheck.rules.views.fleet.parts import Part
from hostcheck.rules.views.job.job_json import decode_launches
from hostcheck.rules.views.job.model import Job

_TEXT_OR_NONE = {str, type(None)}
_RESULTS = ("fail", "skipped", "pass", "not-applicable")


def open_report(document: Any) -> dict[str, Any]:
    """Return a host's report in today's format. `document` is JSON, or the ValueError that stands for damaged JSON."""
    if isinstance(document, ValueError):
        raise InputError(str(document))
    if not isinstance(document, dict) or not isinstance(document.get("schema"), int) or "hosts" in document:
        raise InputError("it is not the report of a host")
    if document["schema"] > SCHEMA:
        raise InputError(f"it has schema {document['schema']}, and this hostcheck reads up to {SCHEMA}")
    try:
        return document if document["schema"] == SCHEMA else from_format_1(document)
    except BAD_JSON as error:
        raise _damaged(error) from None


def host_report(report: dict[str, Any], source: str) -> HostReport:
    """Return what `compare` needs of a report that `open_report` has opened."""
    try:
        return _parse(report, source)
    except BAD_JSON as error:
        raise _damaged(error) from None


def outcome_of(report: dict[str, Any]) -> Outcome:
    """Return the findings and checks of a report that `open_report` has opened."""
    try:
        checks = tuple(map(_check, report["checks"]))
        return Outcome(
            tuple(map(decode_finding, report["findings"])),
            checks,
            tuple((decode_finding(each), _silence(each)) for each in report.get("silenced", ())),
            blind_spots=tuple(_blind_spots(report, {check.rule for check in checks})),
        )
    except BAD_JSON as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> InputError:
    return InputError(f"the report is damaged ({type(error).__name__}: {error})")


def _parse(report: dict[str, Any], source: str) -> HostReport:
    inventory = report.get("inventory") or {}
    facts, settings, devices = inventory.get("facts", {}), inventory.get("settings"), {}
    if not _are_texts(facts.values()):
        devices = {key: value for key, value in facts.items() if not isinstance(value, str)}
        facts = facts | {key: tuple(sorted(value.keys())) for key, value in devices.items()}
    cables = sorted(
        ((place, name, switch, port) for place, name, switch, port in inventory.get("cables", ())),
        key=lambda cable: (len(cable[0]), cable[0]),
    )
    name, time, machine = report["host"], report.get("time"), inventory.get("machine")
    model = next((gpu.get("model") for gpu in report.get("gpus") or ()), None)
    results = {check["rule"]: check["result"] for check in report["checks"]}
    if not (
        _are_texts((name, *results, *(() if settings is None else settings.values())))
        and all(value and all(map(_are_texts, value.values())) for value in devices.values())
        and all(type(cable[0]) is type(cable[1]) is str and type(cable[2]) in _TEXT_OR_NONE for cable in cables)
        and {type(model), type(report.get("serial"))} <= _TEXT_OR_NONE
        and isinstance(machine, int | None)
        and (time is None or 0 <= time < 1e11)
    ):
        raise TypeError("a field has the wrong type")
    if name in ("", "unknown"):  # as in a tool's output, which names no host
        name = os.path.basename(source.rstrip("/")).partition(".")[0] or source
    releases = {fields["id"]: fields for fields in inventory.get("jobs", ())}
    return HostReport(
        label=name,
        name=name,
        source=source,
        time=time,
        gpu_model=model,
        facts=facts,
        devices=devices,
        settings=settings,
        cables=cables,
        machine=machine,
        findings=tuple(map(decode_finding, report["findings"])),
        skipped=_shared(tuple(rule for rule, result in results.items() if result == "skipped")),
        unjudged=_unjudged(report),
        rules=_shared(tuple(results)),
        blind_spots=tuple(_blind_spots(report, results)),
        ceiling=_ceiling(report["ceiling"]) if report.get("ceiling") else None,
        serial=report.get("serial"),
        jobs=[_job(fields, name, releases) for fields in report.get("jobs") or ()],
        job_releases=releases,
        is_unchecked=report.get("coverage") == "none",
        rules_left_out=max(0, int(report.get("rule_count", 0)) - len(results)),
        lacks_earlier_reading=any(
            gap["origin"] == COUNTERS for each in report["checks"] for gap in each.get("gaps", ())
        ),
        rail_gbps=_rates(report),
        unpack_parts=partial(_unpack_parts, marshal.dumps(list(report.get("parts") or ()))),
    )


def _job(fields: dict[str, Any], host: str, releases: Mapping[str, Mapping[str, str]]) -> Job:
    shared = releases.get(fields["id"])
    if not _are_texts((fields["id"], *(shared or {}).values())):
        raise TypeError("a job's field is not text")
    return Job(fields["id"], shared["key"] if shared else None, decode_launches(fields.get("launches", []), host))


@lru_cache(maxsize=256)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return one shared copy of these names, because most hosts have the same."""
    return names


def _unpack_parts(packed: bytes) -> list[Part]:
    """Return a host's parts. They are kept packed, which takes a third of the memory."""
    parts = []
    for stored in marshal.loads(packed):
        if isinstance(stored, dict) and stored.get("name"):
            parts.append(Part(**{name: str(stored[name]) for name in Part._fields if stored.get(name)}))
    return parts


def _are_texts(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= {str}


def _texts(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, values))


def _silence(fields: dict[str, Any]) -> Silence:
    until = datetime.date.fromisoformat(fields["until"]) if fields.get("until") else None
    return Silence(str(fields["rule"]), str(fields["reason"]), until=until)


def _check(fields: dict[str, Any]) -> CheckResult:
    rule = str(fields["rule"])
    if fields["result"] not in _RESULTS:
        raise ValueError(f"{rule} has the result {fields['result']}")
    gaps = tuple(
        Unchecked(_texts(gap["subjects"]), str(gap["origin"]), str(gap["why"])) for gap in fields.get("gaps", ())
    )
    cause = fields.get("explained_by")
    return CheckResult(rule, fields["result"], gaps, str(cause) if cause else None)


def _unjudged(report: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    with_reason = (each for each in report["checks"] if "reason" in each)
    unjudged = {each["rule"]: _shared(_texts(each.get("unchecked", ()))) for each in with_reason}
    for each in report.get("silenced", ()):
        if unjudged.get(each["rule"]) != ():
            unjudged[each["rule"]] = unjudged.get(each["rule"], ()) + _texts(each["subjects"])
    return unjudged


def _blind_spots(report: dict[str, Any], rules: Collection[str]) -> list[BlindSpot]:
    if stated := [BlindSpot(str(spot["what"]), str(spot["remedy"])) for spot in report.get("not_seen", ())]:
        return stated
    unseen = [what for rule, what in WITNESSES.items() if rule not in rules]
    if not unseen and report.get("coverage") != "full":
        unseen = ["the host"]
    return [BlindSpot(what, RUN_AGAIN) for what in unseen]


def _ceiling(fields: dict[str, Any]) -> Ceiling:
    now, full = (float(fields[name]) for name in Ceiling._fields[:2])
    return Ceiling(now, full, _texts(fields["set_by"]))


def _rates(report: dict[str, Any]) -> dict[str, float]:
    rates = report.get("rail_gbps") or {}
    if not set(map(type, rates.values())) <= {int, float}:
        raise TypeError("a rate is not a number")
    return dict(rates)
