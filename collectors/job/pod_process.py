"""Finds the process that represents a pod."""

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.job.cgroups import Cgroup, read_cgroup, read_job_id
from hostcheck.collectors.job.processes import Processes
from hostcheck.collectors.sources.base import Source

_GPU_NODES = ("nvidiactl", "kfd")


def find_pod_process(source: Source, processes: Processes, name: str) -> int:
    """Return the pid of one of a pod's ranks.

    Before the job starts, return the first process of the container that has the GPUs.
    """
    if rank := next((rank for rank in processes.ranks if rank.job_id == f"pod:{name}"), None):
        return rank.pid
    if not (everyone := source.listing("/proc", str.isdecimal)).known:
        raise InputError(f"cannot look for the pod {name} in {everyone}")
    cgroups = {pid: read_cgroup(source, pid).assuming(Cgroup()) for pid in sorted(map(int, everyone.value))}
    ids = {cgroup: read_job_id(source, cgroup) for cgroup in set(cgroups.values()) if cgroup.pod_uid}
    members = [pid for pid, cgroup in cgroups.items() if ids.get(cgroup) == f"pod:{name}" or cgroup.pod_uid == name]

    def has(pid: int, path: str) -> bool:
        return source.exists(f"/proc/{pid}/root{path}").assuming(False)

    # The sandbox's process, which only holds the namespaces, has neither a GPU nor kubelet's hosts file.
    members = [pid for pid in members if source.attribute(f"/proc/{pid}/comm").or_none() != "pause"]
    if members:
        return max(members, key=lambda pid: (any(has(pid, f"/dev/{n}") for n in _GPU_NODES), has(pid, "/etc/hosts")))
    if "/" not in name:
        raise InputError(f'--pod takes NAMESPACE/NAME, not "{name}"')
    if not ids:
        raise InputError(
            f"no process of any pod can be seen, so {name} cannot be checked: run this on its node, or in the "
            "agent's pod there"
        )
    if all(each and "/" not in each for each in ids.values()):
        raise InputError(
            f"/var/log/pods names no pod, so give the uid of {name} instead. In a container, add --host-root"
        )
    raise InputError(f"the pod {name} has no running container on this node. `kubectl get pod -o wide` shows its node")
