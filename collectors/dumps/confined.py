"""Runs a parser in a child process with limited memory and time.

A few bytes of pickle can ask for gigabytes, take years to hash, or overflow the C stack, with plain values alone.
"""

import gc
import os
import pickle
import resource
from collections.abc import Callable
from typing import NoReturn, TypeVar

import psutil

T = TypeVar("T")

MAX_MEMORY = 1 << 30  # bytes
MAX_SECONDS = 5  # of CPU time


def confined(parse: Callable[[], T]) -> T:
    """Return what `parse` returns. Raises the ValueError that it raises, or one that says that it passed a limit."""
    most_memory = psutil.Process().memory_info().vms + MAX_MEMORY
    reading, writing = os.pipe()
    if not (child := os.fork()):
        _answer(parse, writing, most_memory)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise ValueError(f"it is damaged, or needs over {MAX_MEMORY >> 20} MiB or {MAX_SECONDS} s to read")
    result: T | ValueError = pickle.loads(answer)  # The child wrote this, from the parser's own records.
    if isinstance(result, ValueError):
        raise result
    return result


def _answer(parse: Callable[[], object], writing: int, most_memory: int) -> NoReturn:
    try:
        gc.disable()
        _lower(resource.RLIMIT_CORE, 0)
        _lower(resource.RLIMIT_AS, most_memory)
        _lower(resource.RLIMIT_CPU, MAX_SECONDS)
        try:
            result = parse()
        except ValueError as error:
            result = ValueError(str(error))
        with open(writing, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)
    finally:
        os._exit(1)


def _lower(limit: int, value: int) -> None:
    current, _ = resource.getrlimit(limit)
    value = value if current == resource.RLIM_INFINITY else min(value, current)
    resource.setrlimit(limit, (value, value))
