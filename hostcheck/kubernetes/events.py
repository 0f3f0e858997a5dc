"""Events for the alarms that appear or clear: on the Node, and on the pod that an alarm is about."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hostcheck.collectors.job.pods import Pod
from hostcheck.kubernetes.api import Json
from hostcheck.kubernetes.condition import reason_for, shortened, timestamp
from hostcheck.outputs.report.folding import fold_findings
from hostcheck.rules.finding import Finding
from hostcheck.state.faults import Change

_NODE_NAMESPACE = "default"  # the server takes a Node's events in no other
_ENDINGS = ("cleared", "silenced")


class Event(NamedTuple):
    pod: Pod | None  # None: the Node
    is_warning: bool
    reason: str
    message: str
    unix_time: float
    suffix: str  # of its name, so that one whose answer was lost is not made twice

    def request(self, node: str, node_uid: str) -> tuple[str, Json]:
        """Return the path to post to, and the body. `kubectl describe` shows only events that have the object's uid."""
        about = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}
        if self.pod:
            about |= {"kind": "Pod", "namespace": self.pod.namespace, "name": self.pod.name, "uid": self.pod.uid}
        namespace = about.get("namespace", _NODE_NAMESPACE)
        return f"/api/v1/namespaces/{namespace}/events", {
            "metadata": {"name": f"{about['name'][:200].rstrip('.-')}.{self.suffix}", "namespace": namespace},
            "involvedObject": about,
            "type": "Warning" if self.is_warning else "Normal",
            "reason": self.reason,
            "message": shortened(self.message),
            "source": {"component": "hostcheck", "host": node},
            "firstTimestamp": timestamp(self.unix_time),
            "lastTimestamp": timestamp(self.unix_time),
            "count": 1,
        }


def events_for(changes: Iterable[Change], pods: Mapping[str, Pod], now: float) -> Iterator[Event]:
    """Yield the events for the changes of alarms. Equal findings on several devices give one event."""

    def event(pod: Pod | None, is_warning: bool, reason: str, message: str) -> Event:
        return Event(pod, is_warning, reason, message, now, os.urandom(8).hex())

    by_change: dict[str, list[Finding]] = {}
    for kind, finding, was_alarm in changes:
        if finding.is_alarm or was_alarm:
            by_change.setdefault(kind if finding.is_alarm else "cleared", []).append(finding)
    for change, findings in by_change.items():
        for finding in fold_findings(findings):
            reason, summary = reason_for(finding.rule), f"{finding.rule}: {finding.summary}"
            if change in _ENDINGS:
                yield event(None, False, reason + change.title(), f"{change}: {summary}")
                continue
            yield event(None, True, reason, f"{finding.severity} {summary}. Fix: {_fix(finding)}")
    # Unfolded, and without the label: a pod's owner is told nothing of other pods.
    told = set()
    for finding in (each for change in by_change if change not in _ENDINGS for each in by_change[change]):
        for pod in (pods[name] for name in finding.subjects if name in pods and pods[name].namespace):
            if (key := (pod.uid, finding.rule, finding.what)) not in told:
                told.add(key)
                yield event(pod, True, reason_for(finding.rule), f"{finding.what}. Fix: {_fix(finding)}")


def _fix(finding: Finding) -> str:
    return " ".join((finding.advice, *(f"`{command}`" for command in finding.commands)))
