"""Runs other programs so that one that hangs costs one deadline and never piles up."""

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
# Its input closes when hostcheck ends, however that comes about.
_GUARD = 'read _ || kill -9 "-$0"'


class ProgramRunner:
    """A tool's lock file is inherited by its child, so an unkillable one holds off later runs too.

    The file's time is that at which the call must have ended, which tells a hung call from a queue.
    """

    def __init__(self, deadline: float, lock_folder: str | None, find: Callable[[str], ToolCommand] = locate) -> None:
        self._find = find
        self.deadline = deadline
        self._lock_folder = lock_folder
        self._unkilled: dict[str, subprocess.Popen[bytes]] = {}

    def run(self, argv: Sequence[str], name: str) -> Output:
        """Raises FileNotFoundError if the program is not installed, and OSError if other runs keep it busy."""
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
        """The descriptors that the child must keep open, or None if the lock stays taken."""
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
    """Has the child and its own children killed if hostcheck ends first."""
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
