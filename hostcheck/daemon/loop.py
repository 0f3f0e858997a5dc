"""Runs a cycle at each interval, on an event and on SIGHUP, until SIGTERM."""

import contextlib
import gc
import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from hostcheck.daemon.agent import Agent
from hostcheck.daemon.events import Watch

SETTLE_SECONDS = 1.0  # events come in bursts, and udev renames what has just appeared
EVENT_GAP_SECONDS = 10.0  # a flood of events must not become a flood of nvidia-smi
_CYCLES_PER_COLLECTION = 200  # only a full collection empties Python's free lists, and none would come by itself


class _Stopped(BaseException):
    """Raised by a signal, so that it also ends a cycle that is waiting for a hung driver."""


def _stop(*_: object) -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    raise _Stopped


@contextlib.contextmanager
def until_stopped() -> Iterator[int]:
    """Let SIGTERM and SIGINT end the block. Yield a descriptor from which the numbers of signals can be read."""
    signals, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(inlet, warn_on_full_buffer=False)
    with contextlib.suppress(_Stopped):
        signal.signal(signal.SIGHUP, lambda *_: None)
        signal.signal(signal.SIGTERM, _stop)
        signal.signal(signal.SIGINT, _stop)
        yield signals


def run_cycles(
    agent: Agent, interval: float, signals: int, watches: Sequence[Watch], reload: Callable[[], None]
) -> NoReturn:
    due, refresh_due, last_refresh = time.monotonic(), math.inf, -math.inf
    descriptors = [signals, *(watch.fileno() for watch in watches)]
    cycles = 0
    while True:
        ready = select.select(descriptors, [], [], max(min(due, refresh_due) - time.monotonic(), 0))[0]
        now = time.monotonic()
        if signals in ready and signal.SIGHUP in os.read(signals, 4096):
            reload()
            refresh_due = now
        for watch in watches:
            if watch.fileno() in ready and watch.has_news():
                refresh_due = min(refresh_due, max(now + SETTLE_SECONDS, last_refresh + EVENT_GAP_SECONDS))
        if now >= refresh_due:
            agent.facts.forget()
            due, refresh_due, last_refresh = now, math.inf, now
        if now >= due:
            agent.cycle()
            due = now + interval
            cycles += 1
            if cycles % _CYCLES_PER_COLLECTION == 0:
                gc.collect()
