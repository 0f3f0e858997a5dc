"""Tells the reader when hostcheck did not run on the host itself."""

from hostcheck.collectors.machine.system import System


def where_it_ran(system: System) -> list[str]:
    vantage = system.vantage
    lacks = []
    if vantage.lacks_processes:
        lacks.append("processes (hostPID)")
    if vantage.lacks_network:
        lacks.append("network (hostNetwork)")
    if lacks:
        return [
            f"This ran in a container without the host's {' and '.join(lacks)}. Rules that need them were not checked."
        ]
    if vantage.is_confined_to_pod:
        return ["This ran in a pod, without --host-root. `hostcheck nccl` says what NCCL will do in the pod itself."]
    if system.in_container:
        return ["This ran in a container. `hostcheck nccl` says what NCCL will do with its devices and variables."]
    return []
