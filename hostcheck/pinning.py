"""Starts a rank on its GPU's CPUs and memory."""

import ctypes
import os
import signal
from collections.abc import Sequence
from typing import NoReturn

import psutil

from hostcheck.collectors.errors import InputError
from hostcheck.outputs.terminal import complain
from hostcheck.rules.views.job.rank_gpus import visible_gpus
from hostcheck.rules.views.topology.placement import PlacedGpu

_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "ppc64le": 261}  # libc has no wrapper
_MPOL_BIND = 2


def gpu_of_rank(gpus: Sequence[PlacedGpu], local_rank: int) -> PlacedGpu:
    """Return a local rank's GPU.

    As in the GPU runtime, GPUs that a cgroup hides are dropped, and then *_VISIBLE_DEVICES applies.
    """

    def may_open(placed: PlacedGpu) -> bool:
        nodes = placed.gpu.details.device_nodes if placed.gpu.details else ()
        return any(os.access(node, os.R_OK | os.W_OK) for node in nodes)

    allowed = list(filter(may_open, gpus)) or gpus
    visible = visible_gpus([placed.gpu for placed in allowed], os.environ)
    # A launcher that binds GPUs shows each rank only its own.
    position = 0 if len(visible) == 1 < len(gpus) else local_rank
    if position >= len(visible):
        raise InputError(f"local rank {local_rank} has no GPU: this process sees only {len(visible)}")
    return next(placed for placed in gpus if placed.gpu is visible[position])


def execute_pinned(placed: PlacedGpu, command: Sequence[str]) -> NoReturn:
    """Run a command pinned to a GPU's CPUs and memory. If that is not possible, warn and run it unpinned."""
    process = psutil.Process()
    cpus = sorted(set(placed.cpus).intersection(process.cpu_affinity() or ()))
    if not cpus or placed.numa_node is None:
        why = "none of its CPUs is in this process's cpuset" if placed.cpus else "its NUMA node is not known"
        complain(f"not pinned to {placed}: {why}")
    else:
        process.cpu_affinity(cpus)
        if not _bind_memory(placed.numa_node):
            complain(f"memory is not bound to NUMA node {placed.numa_node}: the kernel or the cpuset refuses it")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None


def _bind_memory(node: int) -> bool:
    if (number := _SET_MEMPOLICY.get(os.uname().machine)) is None:
        return False
    mask = (ctypes.c_uint64 * (node // 64 + 1))()
    mask[node // 64] = 1 << node % 64
    call = ctypes.CDLL(None).syscall
    return bool(call(ctypes.c_long(number), ctypes.c_long(_MPOL_BIND), mask, ctypes.c_ulong(len(mask) * 64 + 1)) == 0)
