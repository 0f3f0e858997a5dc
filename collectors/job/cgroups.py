"""Finds a process's Slurm job, pod or service from its cgroup, which the process cannot choose or fake."""

import re
from typing import NamedTuple

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.sources.base import Source

_POD_LOGS = "/var/log/pods"
_MAX_BYTES = 64 << 10
# From Slurm 26.05 a job's cgroup is named by its SLUID, which is "s" and 13 characters, in place of job_NUMBER.
_SLURM_JOB = r"slurm[^\n]*?/(?:job_)?((?<=_)[0-9]{1,10}|s[0-9A-Z]{13})\b"
# From another pod's cgroup namespace, a path lacks the part that the two have in common.
_POD = r"(?:kubepods|:/\.\./)[^\n]*?pod_?([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})\b"
_SERVICE = r"(?m):/system\.slice/(nvidia-[a-z]+)\.service$"


class Cgroup(NamedTuple):
    slurm_job: str | None = None
    pod_uid: str | None = None
    nvidia_service: str | None = None
    is_login: bool = False


def read_cgroup(source: Source, pid: int) -> Fact[Cgroup]:
    return source.text(f"/proc/{pid}/cgroup", _keep, _MAX_BYTES).map(_parse)


def _parse(text: str) -> Cgroup:
    # Below systemd's manager for a user, that user names the groups.
    trusted = "\n".join(line.partition("/user@")[0] for line in text.split("\n"))
    matches = [re.search(pattern, trusted) for pattern in (_SLURM_JOB, _POD, _SERVICE)]
    job, pod, service = (match[1] if match else None for match in matches)
    return Cgroup(job, pod and pod.replace("_", "-"), service, ":/user.slice" in trusted)


def _keep(text: str) -> str:
    """Return the shortest cgroup paths that parse to the same result."""
    job, pod, service, is_login = _parse(text)
    paths = (
        job and f"/slurm/job_{job}",
        pod and f"/kubepods/pod_{pod}",  # set apart, so that --mask finds it
        service and f"/system.slice/{service}.service",
        is_login and "/user.slice",
    )
    return "".join(f"0::{path}\n" for path in paths if path)


def read_job_id(source: Source, cgroup: Cgroup) -> str | None:
    """Return `slurm:4711` or `pod:NAMESPACE/NAME`. If kubelet's log folder does not name the pod, return `pod:UID`."""
    if cgroup.slurm_job:
        return f"slurm:{cgroup.slurm_job}"
    if not cgroup.pod_uid:
        return None
    for folder in source.listing(_POD_LOGS, lambda name: name.endswith(f"_{cgroup.pod_uid}")).assuming([]):
        if len(parts := folder.split("_")) == 3:
            return f"pod:{parts[0]}/{parts[1]}"
    return f"pod:{cgroup.pod_uid}"
