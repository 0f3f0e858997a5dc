"""The state as JSON, in its file and inside a snapshot."""

from collections.abc import Mapping
from typing import Any

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.machine.tools.dmesg import KernelEvent
from hostcheck.rules.finding_json import decode_finding, encode_finding
from hostcheck.rules.history import Sample, SeenDevice
from hostcheck.state.faults import Fault, Record, key_of
from hostcheck.state.memory import State, Suspected
from hostcheck.state.migration import upgrade
from hostcheck.state.moment import Moment

FORMAT = 2


class NewerFormat(Exception):
    """A later release wrote this state."""


def encode(state: State) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "samples": {track: [sample._asdict() for sample in samples] for track, samples in state.samples.items()},
        "devices": [seen._asdict() for seen in state.devices],
        "faults": {
            "open": [_encode_fault(fault) for fault in state.faults.open.values()],
            "ended": [_encode_fault(fault) for fault in state.faults.ended],
        },
        "acknowledged": state.acknowledged,
        "runs": state.runs,
        "logged": {boot: [event._asdict() for event in events] for boot, events in state.logged.items()},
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
        )
    except BAD_JSON as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _sample(fields: Mapping[str, Any]) -> Sample:
    counts = {owner: {name: int(count) for name, count in found.items()} for owner, found in fields["counts"].items()}
    return Sample(str(fields["boot_id"]), float(fields["uptime"]), counts)


def _device(fields: Mapping[str, Any]) -> SeenDevice:
    if (kind := fields["kind"]) not in ("gpu", "nic"):
        raise ValueError(kind)
    return SeenDevice(kind, str(fields["bdf"]), str(fields["name"]), float(fields["gbps"]) if fields["gbps"] else None)


def _encode_fault(fault: Fault) -> dict[str, Any]:
    return fault._asdict() | {"finding": encode_finding(fault.finding)}


def _record(fields: Mapping[str, Any]) -> Record:
    standing = {key_of(fault.finding): fault for fault in map(_fault, fields["open"])}
    return Record(standing, tuple(map(_fault, fields["ended"])))


def _fault(fields: Mapping[str, Any]) -> Fault:
    return Fault(
        finding=decode_finding(fields["finding"]),
        start=_moment(*fields["start"]),
        seen=_moment(*fields["seen"]),
        logged={str(track): str(level) for track, level in fields["logged"].items()},
        end=None if fields["end"] is None else _time(fields["end"]),
    )


def _moment(boot_id: Any, uptime: Any, time: Any) -> Moment:
    return Moment(str(boot_id), float(uptime), _time(time))


def _time(value: Any) -> float:
    if not 0 <= value < 1e11:
        raise ValueError(f"{value} is not a time")
    return float(value)


def _suspected(fields: Mapping[str, Any]) -> Suspected:
    return Suspected(str(fields["boot_id"]), {key: float(uptime) for key, uptime in fields["since"].items()})


def _event(fields: Mapping[str, Any]) -> KernelEvent:
    kind: Any = str(fields["kind"])
    return KernelEvent(kind, str(fields["device"]), int(fields["code"]), float(fields["uptime"]), str(fields["detail"]))
