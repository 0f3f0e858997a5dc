"""Brings the state of format 1 to format 2. No other module knows the old layout."""

from collections.abc import Mapping
from typing import Any

from hostcheck.rules.finding_json import upgrade_finding

STANDING = "standing.json"  # In format 1, the timer kept its findings in this file, beside state.json.
NO_STATE = {"format": 1, "samples": {}, "devices": [], "held": [], "acknowledged": None}  # for that file alone


def upgrade(fields: Mapping[str, Any], standing: Mapping[str, Any] | None, now: float) -> Mapping[str, Any]:
    """Return the fields of format 2. Damage raises one of the errors in `BAD_JSON`."""
    if fields["format"] == 1:
        faults = [_fault(finding, {}, now) for finding in fields["held"]]
        # The suspected findings had no ids. Without them, such a finding takes one more check to become an alarm.
        fields = {"runs": {}, "logged": {}, **fields, "suspected": {}, "faults": {"open": faults, "ended": []}}
        if fields["acknowledged"]:  # In format 1, `ack` cleared every device's events until its own uptime.
            boot, uptime = fields["acknowledged"]
            fields = {**fields, "cleared": {boot: {"": uptime}}}
    if standing is None:
        return fields
    faults = list(fields["faults"]["open"])
    # The timer dropped its findings at its first run after an `ack`, so these have been acknowledged.
    is_acknowledged = standing["acknowledged"] != str(fields["acknowledged"] and tuple(fields["acknowledged"]))
    logged = [_fault(finding, {"timer": finding["severity"]}, now) for finding in standing["findings"]]
    if is_acknowledged:
        ended = [*fields["faults"]["ended"], *(fault | {"end": now} for fault in logged)]
        return {**fields, "faults": {**fields["faults"], "ended": ended}}
    for fault in logged:
        same = next((held for held in faults if _name(held) == _name(fault)), None)
        if same:
            faults[faults.index(same)] = same | {"logged": same["logged"] | fault["logged"]}
        else:
            faults.append(fault)
    return {**fields, "faults": {**fields["faults"], "open": faults}}


def _fault(finding: Mapping[str, Any], logged: Mapping[str, str], now: float) -> dict[str, Any]:
    return {
        "finding": upgrade_finding({**finding, "first_seen": None, "last_seen": None}),
        "start": ["", 0, finding["first_seen"] or now],
        "seen": ["", 0, finding["last_seen"] or now],
        "logged": logged,
        "end": None,
    }


def _name(fault: Mapping[str, Any]) -> object:
    finding = fault["finding"]
    return finding["rule"], finding["subjects"], finding["severity"] == "info"
