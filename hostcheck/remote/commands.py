"""The commands that run hostcheck on another host. Each one passes standard input and output through."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.errors import InputError


class PodContainer(NamedTuple):
    """A container that `kubectl exec` can enter."""

    namespace: str
    name: str
    container: str


def command_on(
    host: str, arguments: Sequence[str], *, slurm_job: str | None = None, pod: PodContainer | None = None
) -> list[str]:
    """Return the command that runs `hostcheck ARGUMENTS` on a host.

    It enters the pod if one is given, or else adds a step to the Slurm job if one is given, or else uses ssh.
    """
    if host.startswith("-"):
        raise InputError(f'"{host}" is not a host name')
    program = ["hostcheck", *arguments]
    if pod:
        where = [f"--namespace={pod.namespace}", f"--container={pod.container}", pod.name]
        return ["kubectl", "exec", "--stdin", *where, "--", *program]
    if slurm_job:
        # Each host gets a step of its own, because one dead host would hold up a step that they all share.
        where = [f"--jobid={slurm_job}", "--overlap", f"--nodelist={host}", "--nodes=1", "--ntasks=1"]
        # These override what the job's own SLURM_* variables would choose for the step.
        how = ["--ntasks-per-node=1", "--whole", "--cpu-bind=none", "--mpi=none", "--job-name=hostcheck", "--quiet"]
        return ["srun", *where, *how, *program]
    # ssh gives its words to a shell on the other host.
    return ["ssh", "-o", "BatchMode=yes", "--", host, *map(shlex.quote, program)]
