"""Converts the state to and from JSON, for its file and for a snapshot."""

from collections.abc import Mapping
from typing import Any

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.machine.tools.dmesg import KernelEvent
from hostcheck.rules.finding_json import decode_finding, encode_finding
from hostcheck.rules.history import Offence, Sample, SeenDevice
from hostcheck.state.episodes import begin_episode, decode_episode, decode_time, encode_episode
from hostcheck.state.faults import Fault, Record, key_of
from hostcheck.state.memory import State, Suspected
from hostcheck.state.migration import upgrade
from hostcheck.state.moment import Moment
from hostcheck.state.strikes import Strike
from hostcheck.state.verdict import Outage

FORMAT = 2


class NewerFormat(Exception):
    """A later release wrote this state."""


def encode(state: State) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "samples": {track: list(map(Sample._asdict, samples)) for track, samples in state.samples.items()},
        "devices": [seen._asdict() for seen in state.devices],
        "faults": {
            "open": [_encode_fault(fault) for fault in state.faults.open.values()],
            "ended": [_encode_fault(fault) for fault in state.faults.ended],
            "recent": [encode_episode(episode) for episode in state.faults.recent.values()],
            "totals": state.faults.totals,
            "jobs": state.faults.jobs,
        },
        "strikes": state.strikes,
        "outage": state.outage._asdict(),
        "cleared": state.cleared,
        "acknowledged": state.acknowledged,
        "runs": state.runs,
        "logged": {boot: list(map(KernelEvent._asdict, events)) for boot, events in state.logged.items()},
        "suspected": {track: each._asdict() for track, each in state.suspected.items()},
    }


def decode(fields: Any, standing: Any = None, written: float = 0.0) -> State:
    """Read a state of any format. Raises ValueError if it is damaged, or NewerFormat.

    `standing` is the content of format 1's standing.json, and `written` is the time of that file.
    """
    try:
        if fields["format"] > FORMAT:
            raise NewerFormat(f"it has format {fields['format']}, and this hostcheck reads up to {FORMAT}")
        fields = upgrade(fields, standing, written)
        moment = fields["acknowledged"]
        return State(
            samples={str(track): tuple(map(_sample, samples)) for track, samples in fields["samples"].items()},
            devices=tuple(map(_device, fields["devices"])),
            faults=_record(fields["faults"]),
            acknowledged=(str(moment[0]), float(moment[1])) if moment else None,
            runs={str(track): int(count) for track, count in fields["runs"].items()},
            logged={str(boot): tuple(map(_event, events)) for boot, events in fields["logged"].items()},
            suspected={str(track): _suspected(each) for track, each in fields["suspected"].items()},
            cleared={str(boot): _stamps(stamps) for boot, stamps in fields.get("cleared", {}).items()},
            strikes={str(bdf): tuple(map(_strike, own)) for bdf, own in fields.get("strikes", {}).items() if own},
            outage=_outage(fields.get("outage") or Outage()._asdict()),
        )
    except BAD_JSON as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _sample(fields: Mapping[str, Any]) -> Sample:
    counts = {}
    for owner, found in fields["counts"].items():
        counts[owner] = {name: int(count) for name, count in found.items()}
    return Sample(str(fields["boot_id"]), float(fields["uptime"]), counts)


def _device(fields: Mapping[str, Any]) -> SeenDevice:
    if (kind := fields["kind"]) not in ("gpu", "nic"):
        raise ValueError(kind)
    return SeenDevice(kind, str(fields["bdf"]), str(fields["name"]), float(fields["gbps"]) if fields["gbps"] else None)


def _encode_fault(fault: Fault) -> dict[str, Any]:
    episode = fault.episode and encode_episode(fault.episode)
    return fault._asdict() | {"finding": encode_finding(fault.finding), "episode": episode}


def _record(fields: Mapping[str, Any]) -> Record:
    standing = {key_of(fault.finding): fault for fault in map(_fault, fields["open"])}
    return Record(
        open=standing,
        ended=tuple(map(_fault, fields["ended"])),
        recent={episode.key: episode for episode in map(decode_episode, fields.get("recent", ()))},
        totals={str(rule): int(count) for rule, count in fields.get("totals", {}).items()},
        jobs={str(job): _moment(*seen) for job, seen in fields.get("jobs", {}).items()},
    )


def _fault(fields: Mapping[str, Any]) -> Fault:
    finding, start = decode_finding(fields["finding"]), _moment(*fields["start"])
    if "episode" in fields:
        episode = fields["episode"] and decode_episode(fields["episode"])
    else:
        episode = begin_episode(finding, start.time) if finding.is_alarm else None
    return Fault(
        finding=finding,
        start=start,
        seen=_moment(*fields["seen"]),
        logged={str(track): str(level) for track, level in fields["logged"].items()},
        end=None if fields["end"] is None else decode_time(fields["end"]),
        episode=episode or None,
        peaked=_moment(*fields.get("peaked", fields["seen"])),
        counted=_moment(*fields.get("counted", fields["seen"])),
        devices=int(fields.get("devices", 0)),
    )


def _moment(boot_id: Any, uptime: Any, time: Any) -> Moment:
    return Moment(str(boot_id), float(uptime), decode_time(time))


def _stamps(fields: Mapping[str, Any]) -> dict[str, float]:
    return {str(device): float(stamp) for device, stamp in fields.items()}


def _strike(fields: Any) -> Strike:
    at, (time, rule, what, label, ids) = fields
    return Strike(_moment(*at), Offence(decode_time(time), str(rule), str(what), str(label), tuple(map(str, ids))))


def _outage(fields: Mapping[str, Any]) -> Outage:
    return Outage(
        is_open=bool(fields["is_open"]),
        rules=tuple(map(str, fields["rules"])),
        devices=int(fields["devices"]),
        accepted=tuple(map(str, fields["accepted"])),
        usual_gaps=None if fields["usual_gaps"] is None else tuple(map(str, fields["usual_gaps"])),
    )


def _suspected(fields: Mapping[str, Any]) -> Suspected:
    return Suspected(str(fields["boot_id"]), {key: float(uptime) for key, uptime in fields["since"].items()})


def _event(fields: Mapping[str, Any]) -> KernelEvent:
    kind: Any = str(fields["kind"])
    return KernelEvent(kind, str(fields["device"]), int(fields["code"]), float(fields["uptime"]), str(fields["detail"]))
