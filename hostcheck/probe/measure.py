"""Runs perftest's two ends for one rail. The far end is on this host, or behind `probe --listen`."""

import contextlib
import shlex
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from hostcheck.probe.children import Child, is_listening
from hostcheck.probe.perftest import PROGRAM, Perftest, bandwidth, complaint, found_no_way
from hostcheck.probe.plan import Load, Plan
from hostcheck.rules.views.fabric.measured import FarEnd, Measurement

LOCALHOST, EVERY_ADDRESS = "127.0.0.1", "0.0.0.0"
SETUP_SECONDS = 45  # a GPU's runtime can take long to start
_TOO_LATE = "the deadline passed"


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self, at_most: float = float("inf")) -> float:
        return max(0, min(at_most, self._end - time.monotonic()))


class NotServed(Exception):
    """The far end could not be started."""

    def __init__(self, why: str, down: FarEnd | None = None) -> None:
        super().__init__(why)
        self.down = down  # the far end, if the reason is that its port is down


class Served(NamedTuple):
    address: str
    port: int
    output: Callable[[], str]  # to be asked once the client has ended
    far_end: FarEnd | None = None


Serve = Callable[[Plan, Load], AbstractContextManager[Served]]


@contextlib.contextmanager
def server(perftest: Perftest, plan: Plan, load: Load, address: str, port: int, deadline: Deadline) -> Iterator[Served]:
    if is_listening(port):
        raise NotServed(f"TCP port {port} is in use")
    binding = ["--bind_source_ip", address] if perftest.can_bind and address != EVERY_ADDRESS else []
    with Child([*plan.argv(load), "-p", str(port), *binding], plan.cpus) as child:
        if not child.wait(deadline.left(SETUP_SECONDS), or_port=port) or child.has_ended():
            raise NotServed(f"{PROGRAM} did not start: {complaint(child.output())}" if deadline.left() else _TOO_LATE)

        def output() -> str:
            child.wait(deadline.left(1))
            return child.output()

        yield Served(address, port, output)


def loopback(perftest: Perftest, deadline: Deadline) -> Serve:
    def serve(plan: Plan, load: Load) -> AbstractContextManager[Served]:
        with socket.create_server((LOCALHOST, 0)) as spare:
            port = spare.getsockname()[1]
        return server(perftest, plan, load, LOCALHOST, port, deadline)

    return serve


def measure(plan: Plan, load: Load, serve: Serve, deadline: Deadline) -> Measurement:
    """Measure one rail. If GPU memory fails on either end, measure again with host memory."""
    if plan.obstacle:
        return Measurement(plan.rail, failure=plan.obstacle)
    uses_gpu = load.uses_gpu and bool(plan.gpu)
    first = _attempt(plan, load._replace(uses_gpu=uses_gpu), serve, deadline)
    if not uses_gpu or first.gbps is not None or first.is_unreachable:
        return first._replace(note=plan.why_no_gpu if load.uses_gpu else "")
    second = _attempt(plan, load._replace(uses_gpu=False), serve, deadline)
    if second.gbps is None and deadline.left() < load.seconds:
        return first
    return second._replace(note=f"with GPU memory, {first.failure}")


def _attempt(plan: Plan, load: Load, serve: Serve, deadline: Deadline) -> Measurement:
    if deadline.left() < load.seconds:
        return Measurement(plan.rail, failure=_TOO_LATE)
    try:
        with serve(plan, load) as served:
            argv = [*plan.argv(load), "-p", str(served.port), served.address]
            with Child(argv, plan.cpus) as client:
                has_ended = client.wait(deadline.left(load.seconds + SETUP_SECONDS))
                printed = client.output()
            gbps = bandwidth(printed, load.seconds)
            far_printed = served.output()
    except NotServed as error:
        return Measurement(plan.rail, failure=str(error), is_unreachable=bool(error.down), far_end=error.down)
    memory = plan.gpu if load.uses_gpu else "host"
    result = Measurement(plan.rail, far_end=served.far_end, memory=memory, command=shlex.join([PROGRAM, *argv[1:]]))
    if gbps:
        return result._replace(gbps=gbps)
    if gbps == 0:
        return result._replace(failure="no message arrived", is_unreachable=bool(served.far_end))
    if found_no_way(printed) or found_no_way(far_printed):
        failure = complaint(printed if found_no_way(printed) else far_printed)
        return result._replace(failure=f"{PROGRAM} failed: {failure}", is_unreachable=bool(served.far_end))
    if not has_ended:
        return result._replace(failure=f"{PROGRAM} did not end in time" if deadline.left() else _TOO_LATE)
    far_part = f" (its server: {complaint(far_printed)})" if complaint(far_printed, or_last_line=False) else ""
    return result._replace(failure=f"{PROGRAM} failed: {complaint(printed)}{far_part}")
