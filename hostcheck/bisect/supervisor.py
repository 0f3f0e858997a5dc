"""Runs a command, and afterwards ends every process that it started and no other.

A supervisor process stands between hostcheck and the command. It adopts the command's orphans, so that a process
that detaches itself is still found. It also cleans up if hostcheck is killed.
"""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import BinaryIO

import psutil

from hostcheck.collectors.errors import InputError

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_END = 5  # srun and mpirun need this time to end their ranks on other hosts
_POLL_SECONDS = 0.01


def run_command(argv: Sequence[str], variables: Mapping[str, str], log: BinaryIO, timeout: float) -> int | None:
    """Return the command's exit status, which is negative for a signal, or None if it ran out of time."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def supervise() -> None:
        ours.close()
        result = _supervise(argv, variables, log, timeout, theirs)
        with contextlib.suppress(OSError):  # hostcheck has gone
            theirs.send(result)

    supervisor = context.Process(target=supervise)
    supervisor.start()
    theirs.close()
    try:
        result: int | OSError | None = ours.recv()
    except EOFError:
        raise InputError("the process that supervised the job was killed, so the job may still be running") from None
    finally:
        ours.close()
        supervisor.join()
    if isinstance(result, OSError):
        raise InputError(f"cannot run {argv[0]}: {result.strerror}")
    return result


def _supervise(
    argv: Sequence[str], variables: Mapping[str, str], log: BinaryIO, timeout: float, parent: Connection
) -> int | OSError | None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler is not passed on to the command.
    os.setsid()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        command = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables, start_new_session=True
        )
    except OSError as error:
        return error
    end = time.monotonic() + timeout
    try:
        # The pipe becomes readable when hostcheck closes it or dies.
        while time.monotonic() < end and not parent.poll(_POLL_SECONDS):
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == command.pid:
                command.returncode = os.waitstatus_to_exitcode(status)
                return command.returncode
        return None
    finally:
        _end_descendants()


def _end_descendants() -> None:
    """Ask the remaining processes to end, and then kill them. One that is stuck in a driver is left behind."""
    if _has_children():
        _signal_descendants(signal.SIGTERM)
        _signal_descendants(signal.SIGCONT)
    start = time.monotonic()
    while _has_children() and time.monotonic() < start + 2 * _SECONDS_TO_END:
        if time.monotonic() > start + _SECONDS_TO_END:
            _signal_descendants(signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def _signal_descendants(number: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _has_children() -> bool:
    """Collect the children that have ended, and say whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
