"""Asks the kernel something from inside another process's network namespace."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000


def in_network_of(pid: str, ask: Callable[[], T]) -> T:
    answers: list[T] = []
    errors: list[Exception] = []

    def enter_and_ask() -> None:
        try:
            _enter(pid)
            answers.append(ask())
        except Exception as error:
            errors.append(error)

    # A namespace is entered per thread. Unlike a pool's, a daemon thread that hangs does not hold up the exit.
    thread = threading.Thread(target=enter_and_ask, daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]
    return answers[0]


def _enter(pid: str) -> None:
    import ctypes

    with open(f"/proc/{pid}/ns/net", "rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
