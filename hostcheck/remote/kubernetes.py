"""Asks kubectl for the pods of one workload, and for the containers in which hostcheck can look at them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import BAD_JSON
from hostcheck.remote.commands import PodContainer
from hostcheck.remote.tools import output_of

# These labels join pods that have different controllers, as a JobSet's do. The first that a pod has decides.
_WORKLOAD_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "volcano.sh/job-name",
    "ray.io/cluster",
    "leaderworkerset.sigs.k8s.io/group-key",
)
_KINDS = ("pod", "job", "jobset", "pytorchjob", "mpijob", "trainjob", "raycluster", "statefulset")


class Workload(NamedTuple):
    """The pods that make up one job."""

    ids: list[str]  # pod:NAMESPACE/NAME
    ways_in: Mapping[str, PodContainer]  # by host
    has_agents: bool  # Those are hostcheck's own pods. Otherwise they are the workload's.
    unstarted: Mapping[str, str]  # by pod, why it does not run
    finished: list[PodContainer]
    has_ended: bool


def find_workload(namespace: str | None, name: str) -> Workload:
    """Return the workload of this name, or the one that has a pod of this name. Raises InputError."""
    # kubectl's users write job/NAME for a workload in their current namespace.
    scope = [f"--namespace={namespace}"] if namespace and namespace not in _KINDS else []
    try:
        return _workload(_members(_pods(*scope), name), _agents())
    except BAD_JSON as error:
        raise InputError(f"kubectl's list of pods was not understood ({error!r})") from None


def pod_log(pod: PodContainer) -> str:
    """Return the end of a container's output."""
    where = (f"--namespace={pod.namespace}", f"--container={pod.container}", pod.name)
    return output_of("kubectl", "logs", "--tail=20000", *where)


def _pods(*arguments: str) -> list[Any]:
    return list(json.loads(output_of("kubectl", "get", "pods", *arguments, "--output=json", seconds=60))["items"])


def _names_of_workload(pod: Any) -> list[str]:
    labels, owners = pod["metadata"].get("labels", {}), pod["metadata"].get("ownerReferences", ())
    return [labels[label] for label in _WORKLOAD_LABELS if label in labels] + [owner["name"] for owner in owners]


def _members(pods: list[Any], name: str) -> list[Any]:
    named = [pod for pod in pods if pod["metadata"]["name"] == name]
    workload = next(iter(_names_of_workload(named[0])), None) if named else name
    if not (members := [pod for pod in pods if workload in _names_of_workload(pod)] or named):
        raise InputError(f'kubectl shows no pod and no workload named "{name}". Write it as NAMESPACE/NAME')
    return sorted(members, key=lambda pod: pod["metadata"]["name"] != name)


def _agents() -> dict[str, PodContainer]:
    """Return the pods of hostcheck's chart by node. A user may lack the right to list them."""
    try:
        pods = _pods("--all-namespaces", "--selector=app.kubernetes.io/name=hostcheck")
    except InputError:
        return {}
    running = [pod for pod in pods if pod["spec"].get("hostPID") and pod["status"].get("phase") == "Running"]
    return {pod["spec"]["nodeName"]: _container(pod) for pod in running}


def _container(pod: Any) -> PodContainer:
    """Return the container that has the GPUs, or else the first."""
    containers = pod["spec"]["containers"]
    with_gpus = [each for each in containers if "/gpu" in str(each.get("resources", {}).get("limits", ""))]
    return PodContainer(pod["metadata"]["namespace"], pod["metadata"]["name"], (with_gpus or containers)[0]["name"])


def _workload(members: list[Any], agents: Mapping[str, PodContainer]) -> Workload:
    running = [pod for pod in members if pod["status"].get("phase") == "Running"]
    finished = [pod for pod in members if pod["status"].get("phase") in ("Succeeded", "Failed")]
    pending = [pod for pod in members if pod["status"].get("phase") == "Pending"]
    has_ended = not running and not pending
    nodes = dict.fromkeys(pod["spec"].get("nodeName") for pod in (finished if has_ended else running))
    has_agents = nodes.keys() <= agents.keys()
    if has_agents:
        ways_in = {node: agents[node] for node in nodes}
    else:  # One node may have several of the pods, and each of those sees only its own processes.
        is_unique = len(nodes) == len(running)
        ways_in = {
            pod["spec"]["nodeName"] if is_unique else pod["metadata"]["name"]: _container(pod) for pod in running
        }
    return Workload(
        ids=[f"pod:{pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in members],
        ways_in=ways_in,
        has_agents=has_agents,
        unstarted={pod["metadata"]["name"]: _why_pending(pod["status"]) for pod in pending},
        finished=[_container(pod) for pod in finished],
        has_ended=has_ended,
    )


def _why_pending(status: Any) -> str:
    reasons = [each.get("state", {}).get("waiting", {}).get("reason") for each in status.get("containerStatuses", ())]
    reasons += [each.get("message") for each in status.get("conditions", ()) if each.get("status") == "False"]
    return f"the pod is pending ({next(filter(None, reasons), 'no reason is given')})"
