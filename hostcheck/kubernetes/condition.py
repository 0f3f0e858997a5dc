"""Builds the Node's condition from the same verdict that the schedulers' hooks use."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from hostcheck.kubernetes.api import Json
from hostcheck.outputs.report.node_verdict import explain
from hostcheck.outputs.terminal import printable
from hostcheck.state.verdict import Verdict

TYPE = "HostcheckNodeFault"
_MAX_MESSAGE_LENGTH = 1024


class NodeCondition(NamedTuple):
    status: str  # "True" is a fault
    reason: str
    message: str
    needs: tuple[str, ...] = ()  # what a verdict must prove before the node is good again

    def says_the_same_as(self, other: "NodeCondition") -> bool:
        """Compare two conditions without their messages, whose changing figures can wait for the next heartbeat."""
        return (self.status, self.reason, self.needs) == (other.status, other.reason, other.needs)


def condition_for(verdict: Verdict, earlier_needs: Iterable[str]) -> NodeCondition:
    """Return the condition for a verdict. `earlier_needs` are those of the condition that the Node has."""
    needs = tuple(sorted({*earlier_needs, *verdict.needs}))
    if verdict.state == "fault":
        return NodeCondition("True", reason_for(verdict.faults[0].rule), explain(verdict), needs)
    if verdict.state == "unknown":
        return NodeCondition("Unknown", "NotChecked", explain(verdict), needs)
    if unproven := verdict.unproven(needs):
        return NodeCondition(
            "Unknown", "NotChecked", f"an earlier fault is not proven gone: {' '.join(unproven)}", needs
        )
    return NodeCondition("False", "NoFault", explain(verdict))


def reason_for(rule: str) -> str:
    """Return a rule's id as a Kubernetes reason: `rdma-port-down` becomes `RdmaPortDown`."""
    return rule.title().replace("-", "")


def fields_on(node: Json) -> Json | None:
    conditions = node.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == TYPE), None)


def parse(fields: Json) -> NodeCondition:
    status, reason, message = (str(fields.get(key, "")) for key in ("status", "reason", "message"))
    # An agent of an earlier release may have left the condition, with only the rule at the start of its message.
    first_rule = r"^([a-z-]+): " if status == "True" else r"^Not seen to be mended: ([a-z-]+); "
    named = re.search(r" \[needs ([\w= -]+)\]$", message) or re.search(first_rule, message)
    return NodeCondition(status, reason, message, tuple(named[1].split()) if named and status != "False" else ())


def setting_patch(condition: NodeCondition, before: Json | None, now: float) -> Json:
    """Return the patch that sets the condition, with its times, since the server sets none.

    The message ends with the verdict's needs, because the next agent may have no state but the Node.
    """
    needs = f" [needs {' '.join(condition.needs)}]" if condition.needs else ""
    since = before.get("lastTransitionTime") if before and before.get("status") == condition.status else None
    fields = {
        "type": TYPE,
        "status": condition.status,
        "reason": condition.reason,
        "message": shortened(condition.message, _MAX_MESSAGE_LENGTH - len(needs)) + needs,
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


def shortened(text: str, length: int = _MAX_MESSAGE_LENGTH) -> str:
    data = printable(text).encode()
    if len(data) > length:
        data = data[: length - 3] + b"..."
    return data.decode("utf-8", "ignore")
