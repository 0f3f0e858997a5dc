"""Runs other programs with a deadline, and never starts one again while an earlier call of it hangs."""

import contextlib
import errno
import fcntl
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from hostcheck.collectors.sources.base import MAX_READ_BYTES, Output, decode
from hostcheck.collectors.sources.driver_roots import ToolCommand, locate
from hostcheck.collectors.sources.locks import take_lock

_STILL_HANGS = Output("", "an earlier call has still not ended", None)

_GRACE = 1.0  # seconds, for a call that has reached its deadline to be killed
# This script's input closes when hostcheck ends for any reason. It then kills the tool's process group.
_GUARD = 'read _ || kill -9 "-$0"'


class ProgramRunner:
    """Runs tools, with one lock file for each.

    The tool inherits its lock, so a tool that cannot be killed also keeps later runs from starting it. The lock file's
    modification time is the call's deadline, which tells a hung call from a queue of healthy ones.
    """

    def __init__(self, deadline: float, lock_folder: str | None, find: Callable[[str], ToolCommand] = locate) -> None:
        self._find = find
        self.deadline = deadline
        self._lock_folder = lock_folder
        self._unkilled: dict[str, subprocess.Popen[bytes]] = {}

    def run(self, argv: Sequence[str], name: str) -> Output:
        """Run a program. Raises FileNotFoundError if it is not installed, and OSError if other runs keep it busy."""
        launch = self._find(argv[0])
        if name in self._unkilled and self._unkilled[name].poll() is None:
            return _STILL_HANGS
        self._unkilled.pop(name, None)
        with self._lock(name) as locks:
            if locks is None:
                return _STILL_HANGS
            child = subprocess.Popen(
                [*launch.argv, *argv[1:]],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **launch.variables, "LC_ALL": "C"},
                pass_fds=locks,
                start_new_session=True,
            )
            try:
                with _guarded(child):
                    output = self._finish(child)
            finally:
                self._end(child, name)
            if output.status is not None:  # a daemon that the tool started must not keep the lock
                for lock in locks:
                    fcntl.flock(lock, fcntl.LOCK_UN)
            return output

    def _finish(self, child: subprocess.Popen[bytes]) -> Output:
        assert child.stdout and child.stderr
        end = time.monotonic() + self.deadline
        hung = Output("", f"no answer in {self.deadline:g} s", None)
        printed = {child.stdout.fileno(): bytearray(), child.stderr.fileno(): bytearray()}
        with selectors.DefaultSelector() as selector:
            for descriptor in printed:
                selector.register(descriptor, selectors.EVENT_READ)
            while selector.get_map():
                if (left := end - time.monotonic()) <= 0:
                    return hung
                for key, _ in selector.select(left):
                    if not (chunk := os.read(key.fd, 1 << 16)):
                        selector.unregister(key.fd)
                    printed[key.fd] += chunk
                    if len(printed[key.fd]) > MAX_READ_BYTES:
                        return Output("", f"printed more than {MAX_READ_BYTES >> 20} MiB", None)
        try:
            status = child.wait(max(end - time.monotonic(), 0.1))
        except subprocess.TimeoutExpired:
            return hung
        text, error = (decode(bytes(data)) for data in printed.values())
        return Output(text, error, status)

    def _end(self, child: subprocess.Popen[bytes], name: str) -> None:
        pipes: list[IO[bytes] | None] = [child.stdout, child.stderr]
        for pipe in filter(None, pipes):
            pipe.close()
        if child.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            try:
                child.wait(0.2)
            except subprocess.TimeoutExpired:
                self._unkilled[name] = child

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[list[int] | None]:
        """Take a tool's lock, and yield the descriptors that the child must keep open. Yield None if a call hangs."""
        descriptor = None
        if self._lock_folder:
            with contextlib.suppress(OSError):
                descriptor = os.open(f"{self._lock_folder}/{name}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        if descriptor is None:
            yield []
            return
        try:
            if take_lock(descriptor, self.deadline + _GRACE):
                with contextlib.suppress(OSError):
                    os.utime(descriptor, (0, time.time() + self.deadline))
                yield [descriptor]
            elif time.time() > os.fstat(descriptor).st_mtime + _GRACE:
                yield None
            else:
                raise OSError(errno.EBUSY, f"other runs are waiting for {name}")
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _guarded(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Make sure that the child and its own children are killed if hostcheck ends first."""
    try:
        argv, quiet = ["/bin/sh", "-c", _GUARD, str(child.pid)], subprocess.DEVNULL
        guard = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError:  # an image with no shell
        yield
        return
    try:
        yield
    finally:
        guard.communicate(b"\n")
