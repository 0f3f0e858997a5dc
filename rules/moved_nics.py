"""Fixes for an interface that was moved into a pod, and that the host therefore has no name for."""

import re

from hostcheck.collectors.job.pods import Pods
from hostcheck.rules.finding import Finding, shell


def with_commands_for_pods(finding: Finding, pods: Pods) -> Finding:
    """Its steps go to a person, since the pod may end before a plan is applied."""
    for pod in pods.values():
        own = (name for device, names in pod.netdevs.items() if device in finding.subjects for name in names)
        if name := next((name for name in own if _names(finding.fix, name)), None):
            enter = shell("nsenter", "--target", pod.pid, "--net")
            # A path in /sys would still be the host's.
            commands = (
                f"{enter} {each}" if _names(each, name) and "/sys/" not in each else each for each in finding.commands
            )
            advice = f"Its interface is {name} in {pod}, and has another name once that ends. {finding.advice}"
            return finding._replace(advice=advice, commands=tuple(commands), steps=())
    return finding


def _names(text: str, netdev: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(netdev)}(?![\w-])", text) is not None
