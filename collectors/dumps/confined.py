"""Runs parsers in a child process with limited memory and time.

A few bytes of pickle can ask for gigabytes, take years to hash, or overflow the C stack, with plain values alone.
One child serves all files, because a fork for each takes almost as long as the parsing.
"""

import atexit
import gc
import os
import resource
import signal
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, TypeVar

import psutil

A = TypeVar("A")
T = TypeVar("T")

MAX_MEMORY = 1 << 30  # bytes
MAX_SECONDS = 5  # of CPU time, for each call


def confined(parse: Callable[[A], T], content: A) -> T:
    """Return what `parse` returns. Raises the ValueError that it raises, or one that says that it passed a limit."""
    _, connection = _child()
    try:
        connection.send((parse, content))
        result: T | ValueError = connection.recv()
    except (EOFError, OSError):
        _end_child()
        raise ValueError(f"it is damaged, or needs over {MAX_MEMORY >> 20} MiB or {MAX_SECONDS} s to read") from None
    if isinstance(result, ValueError):
        raise result
    return result


@cache
def _child() -> tuple[int, Connection]:
    most_memory = psutil.Process().memory_info().vms + MAX_MEMORY
    ours, theirs = Pipe()
    if not (pid := os.fork()):
        _serve(theirs, most_memory)
    theirs.close()
    atexit.register(_end_child)
    return pid, ours


def _end_child() -> None:
    pid, connection = _child()
    _child.cache_clear()
    atexit.unregister(_end_child)
    connection.close()
    os.waitpid(pid, 0)


def _serve(connection: Connection, most_memory: int) -> NoReturn:
    """Answer until the parent closes its end, or a parser passes a limit."""
    try:
        gc.disable()
        gc.freeze()
        os.closerange(0, connection.fileno())
        os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        _lower(resource.RLIMIT_CORE, 0)
        _lower(resource.RLIMIT_AS, most_memory)
        while True:
            parse, content = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)  # Its signal ends the process, even inside C code.
            try:
                connection.send(parse(content))
            except ValueError as error:
                connection.send(ValueError(str(error)))
            gc.collect()
    finally:
        os._exit(0)


def _lower(limit: int, value: int) -> None:
    current, _ = resource.getrlimit(limit)
    if current != resource.RLIM_INFINITY:
        value = min(value, current)
    resource.setrlimit(limit, (value, value))
