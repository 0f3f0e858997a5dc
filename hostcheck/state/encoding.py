"""The state as JSON, in its file and inside a snapshot."""

from collections.abc import Mapping
from typing import Any

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.machine.tools.dmesg import KernelEvent
from hostcheck.rules.finding import Finding
from hostcheck.rules.finding_json import decode_finding, encode_finding, upgrade_finding
from hostcheck.rules.history import Sample, SeenDevice
from hostcheck.state.memory import State, Suspected

FORMAT = 1


class NewerFormat(Exception):
    pass


def encode(state: State) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "samples": {track: [sample._asdict() for sample in samples] for track, samples in state.samples.items()},
        "devices": [seen._asdict() for seen in state.devices],
        "held": [encode_finding(finding) for finding in state.held],
        "acknowledged": state.acknowledged,
        "runs": state.runs,
        "logged": {boot: [event._asdict() for event in events] for boot, events in state.logged.items()},
        "suspected": {track: each._asdict() for track, each in state.suspected.items()},
    }


def decode(fields: Any) -> State:
    """Raises ValueError if it is damaged, or NewerFormat."""
    try:
        if fields["format"] > FORMAT:
            raise NewerFormat(f"it has format {fields['format']}, and this hostcheck reads up to {FORMAT}")
        moment = fields["acknowledged"]
        return State(
            samples={str(track): tuple(map(_sample, samples)) for track, samples in fields["samples"].items()},
            devices=tuple(map(_device, fields["devices"])),
            held=tuple(map(_finding, fields["held"])),
            acknowledged=(str(moment[0]), float(moment[1])) if moment else None,
            runs={str(track): int(count) for track, count in fields.get("runs", {}).items()},
            logged={str(boot): tuple(map(_event, events)) for boot, events in fields.get("logged", {}).items()},
            suspected={str(track): _suspected(each) for track, each in fields.get("suspected", {}).items()},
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


def _finding(fields: Mapping[str, Any]) -> Finding:
    finding = decode_finding(upgrade_finding(fields))
    if finding.last_seen is None:
        raise ValueError("a held finding has no time")
    return finding


def _suspected(fields: Mapping[str, Any]) -> Suspected:
    return Suspected(str(fields["boot_id"]), {key: float(uptime) for key, uptime in fields["since"].items()})


def _event(fields: Mapping[str, Any]) -> KernelEvent:
    kind: Any = str(fields["kind"])
    return KernelEvent(kind, str(fields["device"]), int(fields["code"]), float(fields["uptime"]), str(fields["detail"]))
