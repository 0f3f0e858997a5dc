"""Adapts a fix to an interface that was moved into a pod, where the host's commands cannot reach it."""

from hostcheck.collectors.job.pods import Pod, Pods
from hostcheck.rules.finding import Finding
from hostcheck.rules.steps import Step


def with_commands_for_pods(finding: Finding, pods: Pods) -> Finding:
    """Make the finding's commands enter the pod that holds the interface which they change.

    All its steps become manual, because the pod may end before a plan is applied.
    """
    changed = {step.device for step in finding.steps}
    holders = {name: pod for name, pod in _moved_interfaces(finding, pods).items() if name in changed}
    if not holders:
        return finding
    steps = [_in_pod(step, holders.get(step.device)) for step in finding.steps]
    commands = {old.command: new.command for old, new in zip(finding.steps, steps, strict=True)}
    places = [
        f"Its interface is {name} in {pod}, and gets another name when the pod ends." for name, pod in holders.items()
    ]
    return finding._replace(
        advice=" ".join([*places, finding.advice]),
        commands=tuple(commands.get(command) or command for command in finding.commands),
        steps=tuple(step.as_manual() for step in steps),
    )


def _moved_interfaces(finding: Finding, pods: Pods) -> dict[str, Pod]:
    """Return, by interface name, the pods that hold an interface of one of the finding's subjects."""
    holders = {}
    for pod in pods.values():
        for device in finding.subjects:
            holders.update(dict.fromkeys(pod.netdevs.get(device, ()), pod))
    return holders


def _in_pod(step: Step, pod: Pod | None) -> Step:
    # Only commands can enter the pod's network. A path in /sys would still be the host's.
    if pod is None or not step.argv:
        return step
    return step._replace(argv=("nsenter", "--target", str(pod.pid), "--net", *step.argv))
