"""A program that cannot outlive its `with` block, nor hostcheck."""

import contextlib
import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence

from hostcheck.collectors.errors import InputError

_PR_SET_PDEATHSIG = 1
_MOST_OUTPUT = 1 << 20
_LISTENING = "0A"


class Child:
    """A running program, whose output goes to a temporary file."""

    def __init__(
        self, argv: Sequence[str], cpus: Collection[int] = (), variables: Mapping[str, str] | None = None
    ) -> None:
        prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

        def prepare() -> None:
            prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
            if os.getppid() != parent:
                os._exit(1)
            if cpus:
                with contextlib.suppress(OSError):  # our cgroup has none of them
                    os.sched_setaffinity(0, cpus)

        if variables is None:  # perftest is given the host's numbers of the GPUs, which these variables would change.
            variables = {name: value for name, value in os.environ.items() if not name.endswith("_VISIBLE_DEVICES")}
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env={**variables, "LC_ALL": "C"},
                start_new_session=True,
                preexec_fn=prepare,
            )
        except OSError as error:
            self._output.close()
            raise InputError(f"cannot run {argv[0]}: {error.strerror}") from None

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver
            self._process.wait(5)
        self._output.close()

    def has_ended(self) -> bool:
        # It is not reaped yet, so its group's number cannot pass to another before we signal it.
        return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def wait(self, seconds: float, or_port: int | None = None) -> bool:
        """Wait until the program has ended or listens on the port. Return False if the time ran out."""
        end = time.monotonic() + seconds
        while not self.has_ended() and not (or_port and is_listening(or_port)):
            if time.monotonic() >= end:
                return False
            time.sleep(0.02)
        return True

    def output(self) -> str:
        return os.pread(self._output.fileno(), _MOST_OUTPUT, 0).decode(errors="replace")


def is_listening(port: int) -> bool:
    """Return whether a port is open, without connecting: perftest's server accepts only one connection."""
    with open("/proc/net/tcp") as table:
        return any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in map(str.split, table))
