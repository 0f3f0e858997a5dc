"""Reads a host's JSON report, of this release or an earlier one."""

import datetime
import marshal
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.rules.engine import CheckResult, Outcome
from hostcheck.rules.finding import BlindSpot, Finding, Unchecked
from hostcheck.rules.finding_json import decode_finding, upgrade_finding
from hostcheck.rules.policy import Silence
from hostcheck.rules.views.fabric.ceiling import Ceiling
from hostcheck.rules.views.fleet.hosts import HostReport
from hostcheck.rules.views.fleet.parts import Part
from hostcheck.rules.views.job.job_json import decode_launches
from hostcheck.rules.views.job.model import Job

SCHEMA = 1
EXPLAINED = "explained by "
_TEXT_OR_NONE = {str, type(None)}
_RESULTS = ("fail", "skipped", "pass", "not-applicable")
# A report that has no `coverage`, or that --only has cut, shows by these rules what was not seen.
_WITNESSES = {
    "gpu-errors": "the GPUs' health",
    "gpu-nic-root-mismatch": "the GPUs' placement",
    "rdma-port-down": "the ports",
    "nccl-tcp-fallback": "NCCL's transport",
}
_RUN_AGAIN = "run `hostcheck run` as root on the host itself, outside any job and with all rules"


def host_report(report: Any, source: str) -> HostReport:
    """`report` is a document, or the ValueError that stands for a damaged one."""
    if isinstance(report, ValueError):
        raise InputError(str(report))
    if not isinstance(report, dict) or not isinstance(report.get("schema"), int) or "hosts" in report:
        raise InputError("it is not the report of a host")
    if report["schema"] > SCHEMA:
        raise InputError(f"it has schema {report['schema']}, and this hostcheck reads up to {SCHEMA}")
    try:
        return _parse(report, source)
    except BAD_JSON as error:
        raise _damaged(error) from None


def outcome_of(report: dict[str, Any]) -> Outcome:
    """Of a document that `host_report` has accepted."""
    try:
        checks = tuple(map(_check, report["checks"]))
        return Outcome(
            tuple(map(_finding, report["findings"])),
            checks,
            tuple((_finding(each), _silence(each)) for each in report.get("silenced", ())),
            blind_spots=tuple(_blind_spots(report, {check.rule: check.result for check in checks})),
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
        findings=tuple(map(_finding, report["findings"])),
        skipped=_shared(tuple(rule for rule, result in results.items() if result == "skipped")),
        unjudged=_unjudged(report),
        rules=_shared(tuple(results)),
        blind_spots=tuple(_blind_spots(report, results)),
        ceiling=_ceiling(report["ceiling"]) if report.get("ceiling") else None,
        serial=report.get("serial"),
        jobs=[_job(fields, name, releases) for fields in report.get("jobs") or ()],
        job_releases=releases,
        rail_gbps=_rates(report),
        unpack_parts=partial(_unpack_parts, marshal.dumps(list(report.get("parts") or _older_parts(report, cables)))),
    )


def _job(fields: dict[str, Any], host: str, releases: Mapping[str, Mapping[str, str]]) -> Job:
    shared = releases.get(fields["id"])
    if not _are_texts((fields["id"], *(shared or {}).values())):
        raise TypeError("a job's field is not text")
    return Job(fields["id"], shared["key"] if shared else None, decode_launches(fields.get("launches", []), host))


@lru_cache(maxsize=256)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Most hosts have the same, so one copy does for them all."""
    return names


def _unpack_parts(packed: bytes) -> list[Part]:
    """Packed, they take a third of the memory."""
    stored = (each for each in marshal.loads(packed) if isinstance(each, dict) and each.get("name"))
    return [Part(**{name: str(each[name]) for name in Part._fields if each.get(name)}) for each in stored]


def _are_texts(values: Iterable[object]) -> bool:
    return set(map(type, values)) <= {str}


def _texts(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(map(str, values))


def _finding(fields: dict[str, Any]) -> Finding:
    if "typed_subjects" in fields:
        return decode_finding(fields)
    subjects, commands = _texts(fields["subjects"]), _texts(fields.get("commands", ()))
    label, colon, what = str(fields["summary"]).partition(": ")
    # A sentence about the whole host may have a colon too.
    if not colon or not subjects or not re.search(r"\d|^\S+$", label) or subjects[0] in ("gpus", "fabric-nics"):
        label, what = "", str(fields["summary"])
    advice = str(fields.get("fix", "")).removesuffix("\n".join(commands)).rstrip("\n")
    merged = label.split(", ") if ", " in label and "(" not in label else []
    split = {"label": label, "what": what, "advice": advice, "merged_labels": merged}
    return decode_finding(upgrade_finding({"scope": None} | fields | split))


def _silence(fields: dict[str, Any]) -> Silence:
    until = datetime.date.fromisoformat(fields["until"]) if fields.get("until") else None
    return Silence(str(fields["rule"]), str(fields["reason"]), until=until)


def _check(fields: dict[str, Any]) -> CheckResult:
    rule, reason = str(fields["rule"]), str(fields.get("reason", ""))
    if fields["result"] not in _RESULTS:
        raise ValueError(f"{rule} has the result {fields['result']}")
    if "unchecked" not in fields:
        return CheckResult(rule, fields["result"], explained_by=reason.removeprefix(EXPLAINED) or None)
    # "origin: why; origin: why", where a why may have a semicolon of its own.
    reasons = (each.partition(": ") for each in re.split(r"; (?=[^;]*?: )", reason))
    gaps = (Unchecked(_texts(fields["unchecked"]), origin, why) for origin, _, why in reasons)
    return CheckResult(rule, fields["result"], tuple(gaps))


def _unjudged(report: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    with_reason = (each for each in report["checks"] if "reason" in each)
    unjudged = {each["rule"]: _shared(_texts(each.get("unchecked", ()))) for each in with_reason}
    for each in report.get("silenced", ()):
        if unjudged.get(each["rule"]) != ():
            unjudged[each["rule"]] = unjudged.get(each["rule"], ()) + _texts(each["subjects"])
    return unjudged


def _blind_spots(report: dict[str, Any], results: Mapping[str, str]) -> Iterator[BlindSpot]:
    yield from (stated := [BlindSpot(str(each["what"]), str(each["remedy"])) for each in report.get("not_seen", ())])
    if stated:
        return
    is_stated = "coverage" in report
    unseen = [what for rule, what in _WITNESSES.items() if rule not in results]
    if not is_stated:
        # A guest cannot show where its GPUs are.
        is_hidden = any(each["rule"] == "topology-hidden" for each in report["findings"])
        skipped = [rule for rule in _WITNESSES if results.get(rule) == "skipped"]
        unseen += [_WITNESSES[rule] for rule in skipped if not (is_hidden and rule == "gpu-nic-root-mismatch")]
        unseen += ["the GPUs"] if report.get("gpus") is None else []
        unseen += ["what a bug in hostcheck cost"] if report.get("errors") else []
    elif report["coverage"] != "full":
        unseen = unseen or ["the host"]
    yield from (BlindSpot(what, _RUN_AGAIN) for what in unseen)


def _ceiling(fields: dict[str, Any]) -> Ceiling:
    now, full = (float(fields[name]) for name in Ceiling._fields[:2])
    return Ceiling(now, full, _texts(fields["set_by"]))


def _rates(report: dict[str, Any]) -> dict[str, float]:
    if (rates := report.get("rail_gbps")) is None:
        # A bond's port shows the rate of one member.
        fabric = (nic for nic in report.get("nics") or () if nic["role"] == "fabric" and "bond" not in nic["name"])
        rates = {str(nic["name"]): nic["gbps"] for nic in fabric if nic["gbps"]}
    if not set(map(type, rates.values())) <= {int, float}:
        raise TypeError("a rate is no number")
    return dict(rates)


def _older_parts(report: dict[str, Any], cables: Iterable[tuple[str, str, str | None, str | None]]) -> list[Any]:
    ends = {name: f"{switch} port {port}" if port else switch for _, name, switch, port in cables}
    gpus = [Part(f"GPU{each['index']}", "gpu", each["bdf"], each["model"]) for each in report.get("gpus") or ()]
    nics = [
        Part(each["name"], "nic", each["bdf"], switch_port=ends.get(each["name"])) for each in report.get("nics") or ()
    ]
    return [part._asdict() for part in gpus + nics]
