"""The Node condition, from the verdict that the schedulers' hooks go by."""

import re
import time
from typing import NamedTuple

from hostcheck.kubernetes.api import Json
from hostcheck.outputs.report.node_verdict import explain
from hostcheck.outputs.terminal import printable
from hostcheck.rules.catalogue import all_rules
from hostcheck.state.verdict import Verdict

TYPE = "HostcheckNodeFault"
_MAX_MESSAGE_LENGTH = 1024
_AWAITING = "Not seen to be mended"


class Condition(NamedTuple):
    status: str  # "True" is a fault
    reason: str
    message: str
    fault: str | None = None  # the rule that must be checked in full before the node is good again

    def says_the_same_as(self, other: "Condition") -> bool:
        """The figures in a fault's message move, and wait for the next heartbeat."""
        return (self.status, self.reason, self.fault) == (other.status, other.reason, other.fault)


def condition_for(verdict: Verdict, earlier_fault: str | None) -> Condition:
    if verdict.state == "fault":
        rule = verdict.faults[0].rule
        return Condition("True", reason_for(rule), explain(verdict), rule)
    if verdict.state == "unknown":
        return unknown("NotChecked", explain(verdict), earlier_fault)
    if earlier_fault in all_rules() and earlier_fault not in verdict.checked:
        return unknown("NotChecked", "the rule that failed cannot be checked", earlier_fault)
    return Condition("False", "NoFault", explain(verdict))


def unknown(reason: str, why: str, earlier_fault: str | None) -> Condition:
    """The message names the fault, since the Node is all that the next agent has to go by."""
    return Condition("Unknown", reason, f"{_AWAITING}: {earlier_fault}; {why}" if earlier_fault else why, earlier_fault)


def reason_for(rule: str) -> str:
    """`rdma-port-down` is `RdmaPortDown`."""
    return rule.title().replace("-", "")


def fields_on(node: Json) -> Json | None:
    conditions = node.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == TYPE), None)


def parse(fields: Json) -> Condition:
    status, reason, message = (str(fields.get(key, "")) for key in ("status", "reason", "message"))
    named = re.match(r"([a-z-]+): " if status == "True" else rf"{_AWAITING}: ([a-z-]+); ", message)
    return Condition(status, reason, message, named[1] if named else None)


def setting_patch(condition: Condition, before: Json | None, now: float) -> Json:
    """The server sets no times."""
    since = before.get("lastTransitionTime") if before and before.get("status") == condition.status else None
    fields = {
        "type": TYPE,
        "status": condition.status,
        "reason": condition.reason,
        "message": shortened(condition.message),
        "lastHeartbeatTime": timestamp(now),
        "lastTransitionTime": since or timestamp(now),
    }
    return {"status": {"conditions": [fields]}}


def removing_patch() -> Json:
    return {"status": {"conditions": [{"type": TYPE, "$patch": "delete"}]}}


def status_path(node: str) -> str:
    return f"/api/v1/nodes/{node}/status"


def timestamp(unix_time: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_time))


def shortened(text: str) -> str:
    data = printable(text).encode()
    if len(data) > _MAX_MESSAGE_LENGTH:
        data = data[: _MAX_MESSAGE_LENGTH - 3] + b"..."
    return data.decode("utf-8", "ignore")
