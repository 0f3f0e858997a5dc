"""The lines in which a launcher, a shell, the kernel or a runtime says that a process ended badly."""

import re
import signal
from typing import NamedTuple

from hostcheck.collectors.job_log.log import ErrorKind

_SIGNAL_WORDS = {
    "Killed": signal.SIGKILL,
    "Out Of Memory": signal.SIGKILL,
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Terminated": signal.SIGTERM,
    "Interrupt": signal.SIGINT,
    "Hangup": signal.SIGHUP,
    "Broken pipe": signal.SIGPIPE,
}
_SIGNAL = "(?P<signal>{})".format("|".join(_SIGNAL_WORDS))
_HOST = r"(?P<host>[\w.-]{1,255})"
_CODE = r"(?P<code>-?\d{1,3})\b"
_SIGNAL_NUMBER = r"(?P<signal>\d{1,2})\b"
_TASKS = r"(?P<tasks>\d{1,7}(?:[,-]\d{1,7}){0,200})"


class Ending(NamedTuple):
    """A form of line. Its groups are fields of `Writer`, or `tasks`, `code` (an exit code) or `signal`."""

    kind: ErrorKind
    pattern: str
    sample: str


# The first that matches a line wins. Each alternative needs literal words outside its groups: see `search`.
ENDINGS = (
    Ending(
        "exit",
        rf"failed \(exitcode: {_CODE}\) local_rank: (?P<local_rank>\d{{1,4}}) \(pid: (?P<pid>\d+)",
        "E1201 04:13:20.0 9 api.py:869] failed (exitcode: -11) local_rank: 3 (pid: 4103) of binary: python",
    ),
    Ending(
        "exit",
        rf"srun: error: {_HOST}: tasks? {_TASKS}: (?:Exited with exit code {_CODE}|{_SIGNAL})",
        "srun: error: gpu-02: tasks 8,10-11: Segmentation fault (core dumped)",
    ),
    Ending(
        "exit",
        rf"noticed that process rank (?P<task>\d{{1,7}}) with PID \d+ on node {_HOST} exited on"
        rf"(?: signal {_SIGNAL_NUMBER})?",
        "mpirun noticed that process rank 3 with PID 0 on node gpu-01 exited on signal 9 (Killed).",
    ),
    Ending("exit", r"Process name: \[[\w@.,\[\]-]{1,99},(?P<task>\d{1,7})\]", "  Process name: [[4711,1],3]"),
    Ending("exit", r"detected that one or more processes exited", "mpirun detected that one or more processes exited"),
    Ending("exit", r"MPI_ABORT was invoked on rank (?P<task>\d{1,7})", "MPI_ABORT was invoked on rank 3"),
    Ending("exit", r"BAD TERMINATION OF ONE OF YOUR", "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES"),
    Ending(
        "exit",
        rf"rank (?P<task>\d{{1,7}}) died from signal {_SIGNAL_NUMBER}"
        rf"|rank (?P<task_>\d{{1,7}}) exited with code (?!0){_CODE}",
        "x3001c0s1b0n0: rank 3 died from signal 11 and dumped core",
    ),
    Ending("exit", rf"exits with return code = (?!0){_CODE}", "[ERROR] ['train.py'] exits with return code = -9"),
    Ending(
        "exit",
        rf"ProcessExitedException: process (?P<local_rank>\d{{1,4}}) terminated with "
        rf"(?:signal (?P<signal>SIG[A-Z]+)|exit code {_CODE})",
        "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGSEGV",
    ),
    Ending(
        "exit",
        rf": line \d+: +(?P<pid>\d+) {_SIGNAL}",
        "/var/spool/slurmd/job7/slurm_script: line 12:  4100 Bus error  (core dumped) python train.py",
    ),
    Ending("exit", rf"(?=[A-Z]){_SIGNAL} \(core dumped\)", "Aborted (core dumped)"),
    Ending("exit", r"^(?=(?P<signal>[A-Za-z ]+?) *$)Killed *$", "Killed"),
    Ending("exit", r"^(?=(?P<signal>[A-Za-z ]+?) *$)Segmentation fault *$", "Segmentation fault"),
    Ending(
        "exit",
        rf"(?:\[{_HOST}:(?P<pid>\d+)[ :\d]*\] )?Caught signal {_SIGNAL_NUMBER} \((?!Term|Int|User)",
        "[gpu-01:41:0:41] Caught signal 7 (Bus error)",
    ),
    Ending(
        "exit",
        rf"(?:\[{_HOST}:0*(?P<pid>\d+))?\] Signal: [\w ]+ \({_SIGNAL_NUMBER}\)",
        "[gpu-01:04100] Signal: Segmentation fault (11)",
    ),
    Ending("exit", rf"command terminated with exit code {_CODE}", "command terminated with exit code 137"),
    Ending("fatal", r"PBS: job killed: walltime|TERM_RUNLIMIT: ", "=>> PBS: job killed: walltime 3620 exceeded limit"),
    Ending("exit", rf"Fatal Python error: {_SIGNAL}", "Fatal Python error: Segmentation fault"),
    Ending(
        "fatal",
        r"Detected \d+ oom[-_]kill events?|Out of memory: Kill|out of memory: Killed process|Reason: +OOMKilled",
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.",
    ),
    Ending(
        "fatal",
        r"(?:JOB|STEP) [\w.+]+ ON [\w.-]+ CANCELLED AT .*?(?= \*\*\*|$)|Node failure on " + _HOST,
        "slurmstepd: error: *** JOB 7 ON gpu-01 CANCELLED AT 2026-03-04T11:22:33 DUE TO TIME LIMIT ***",
    ),
    Ending(
        "fatal",
        r"what\(\): |thread terminated with exception: |terminate called |Fatal Python error: ",
        "  what():  CUDA error: an illegal memory access was encountered",
    ),
    Ending(
        "fatal",
        r"Memory access fault by GPU|HW Exception by GPU|aborting with error ?: HSA_STATUS_ERROR",
        "Memory access fault by GPU node-4 (Agent handle: 0x55d0) on address 0x7f3a52000000. Reason: Unknown.",
    ),
    Ending(
        "fatal",
        r"F\d{4} [\d:.]+ .{0,300}Check failed|Assertion [`'].{1,200}[`'] failed",
        "python: queue.c:41: push: Assertion `size > 0' failed.",
    ),
    Ending(
        "uncaught",
        "|".join(
            rf"{runtime}[ ]{word}(?:: | at | in file | '| \d| \S+:\d)"
            for runtime in ("Cuda", "CUDA", "HIP")
            for word in ("error", "Error", "failure", "runtime error")
        )
        + r"|: can't open file '|\.py: error: |error while loading shared libraries",
        "CUDA error: unspecified launch failure",
    ),
    Ending(
        "logged",
        r"\[c10d\] The client socket has (?:timed out|failed to connect to any)"
        r"|\[c10d\] The server socket has failed to listen on any",
        "[E socket.cpp:793] [c10d] The client socket has timed out after 60s while trying to connect",
    ),
)


def exit_code(match: re.Match[str]) -> int | None:
    """Return the exit code that an ending states. It is negative for a signal, as in Python."""
    for group, value in match.groupdict().items():
        if value and group == "code":
            return 128 - int(value) if 128 < int(value) < 160 else int(value)  # as a shell reports a signal
        if value and group.startswith("signal"):
            number = _SIGNAL_WORDS.get(value) or signal.Signals.__members__.get(value)
            return -int(value) if value.isdecimal() else number and -number
    return None
