"""Says what a job's first error means and what to do, where its words or its signal show that."""

import re
import signal
from typing import NamedTuple

from hostcheck.rules.finding import Scope
from hostcheck.rules.views.logs.failure import Placed


class Advice(NamedTuple):
    """The meaning of an error, and its fix. `what` follows the name of the rank or host in a sentence."""

    what: str
    fix: str
    scope: Scope = "job"


_OUT_OF_MEMORY = "Give the job more host memory, or use less, for example with fewer data loader workers."
_CRASH = "Run with PYTHONFAULTHANDLER=1 to see where. If it is always on one host, run `hostcheck run` there."
_BY_SIGNAL: dict[int, str] = {
    signal.SIGKILL: "That is usually the kernel's out-of-memory killer: look for 'Killed process' in `dmesg` on that "
    f"host. {_OUT_OF_MEMORY}",
    signal.SIGBUS: "That usually means that /dev/shm is full, or that a mapped file was cut short. Give the container "
    "more shared memory: --shm-size for Docker, an emptyDir in memory for Kubernetes.",
    signal.SIGILL: "A library was built for a different CPU model. Install a build that fits this host.",
}
_BY_WORDS = {
    r"uncorrectable (?:ECC|NVLink)|HW Exception|peer GPU memory|GPU is lost|fallen off": Advice(
        "failed with a GPU hardware error",
        "Keep jobs off that host. Run `hostcheck run` there to see which GPU failed and how to fix it.",
        "node",
    ),
    r"oom[-_]kill|OOMKilled|Out Of Memory|[Oo]ut of memory: Kill|killed by signal: Killed": Advice(
        "was killed because the host or the container ran out of memory", _OUT_OF_MEMORY
    ),
    r"(?:CUDA|HIP)(?: error:)? out of memory": Advice(
        "ran out of GPU memory",
        "Use a smaller batch or more sharding, and check that no other process holds memory on that GPU.",
    ),
    r"illegal (?:memory access|instruction)|device-side assert|launch failure|Memory access fault|misaligned": Advice(
        "failed with an error in a GPU kernel",
        "Run with CUDA_LAUNCH_BLOCKING=1 (AMD_SERIALIZE_KERNEL=3 on AMD) to find the kernel. If the error stays with "
        "one GPU and not with the data, run `hostcheck run` on its host.",
    ),
    r"[Aa]ddress already in use|EADDRINUSE|server socket has failed": Advice(
        "could not listen on its port", "End the earlier job that still holds the port, or choose another port."
    ),
    r"killed by signal: Bus error": Advice("lost a data loader worker", _BY_SIGNAL[signal.SIGBUS]),
}
_BY_STOP = {
    "TIME LIMIT|walltime|RUNLIMIT": Advice(
        "reached its time limit", "Raise the limit, unless the output shows that the job had stalled."
    ),
    "NODE FAIL|Node failure": Advice(
        "was ended because a node failed", "`sinfo -R` gives the reason. Run `hostcheck run` on that node.", "node"
    ),
    "PREEMPT|REQUEUE": Advice("was preempted or requeued", "Start it again from its last checkpoint."),
}
_UNREACHED_STORE = r"Rendezvous\w+Error|client socket has|[Cc]onnect\w* (?:refused|\(\) timed)|connectFullMesh"


def advice_for(first: Placed) -> Advice:
    """Return the advice for the error that a failure's finding quotes."""
    text, code = first.line.text, first.error.code
    if first.role in ("victim", "nccl"):
        return _for_a_victim(text)
    if first.role == "stop":
        known = (advice for pattern, advice in _BY_STOP.items() if re.search(pattern, text))
        return next(known, Advice("was stopped from outside", "Ask the scheduler, or whoever ran it, for the reason."))
    for pattern, advice in _BY_WORDS.items():
        if re.search(pattern, text):
            return advice
    if first.error.kind != "exit":
        return Advice(
            "failed with an error",
            "Start with this error. If only one host has it, compare that host's files and software with the rest.",
        )
    if code and code < 0:
        return Advice(f"was ended by {_signal_name(-code)}", _BY_SIGNAL.get(-code, _CRASH))
    return Advice(
        f"exited with {f'code {code}' if code else 'an error'}, and the log does not show why",
        "Give hostcheck the standard error of every rank. The launcher may hide it, or write it to other files.",
    )


def _for_a_victim(text: str) -> Advice:
    if re.search(_UNREACHED_STORE, text):
        return Advice(
            "failed because its processes could not connect to each other at start-up",
            "Check that the job started on every host, that all were given the same MASTER_ADDR and port or "
            "--rdzv-endpoint, and that no firewall blocks it. For gloo, GLOO_SOCKET_IFNAME selects the interface.",
        )
    return Advice(
        "failed after a rank lost a peer or gave up waiting, and the first error is not in this log",
        "These ranks only noticed the failure, even if the launcher calls one of them the root cause. Give "
        "hostcheck the logs of all hosts. If one log ends with no error, check whether that host rebooted or ran "
        "out of memory.",
    )


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
