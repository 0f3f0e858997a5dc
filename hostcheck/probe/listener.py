"""`probe --listen`: serves one peer. It chooses a rail by name and a load within limits, and nothing else."""

import socket
from collections.abc import Callable, Sequence

from hostcheck.collectors.errors import InputError
from hostcheck.probe.channel import PROTOCOL, Broken, Channel, field
from hostcheck.probe.measure import EVERY_ADDRESS, SETUP_SECONDS, Deadline, NotServed, server
from hostcheck.probe.perftest import Perftest
from hostcheck.probe.plan import MOST_QUEUE_PAIRS, MOST_SECONDS, Load, Plan

_GREETING_SECONDS = 5
_OUTPUT_SENT = 4000


def listen(
    address: tuple[str, int],
    plans: Sequence[Plan],
    perftest: Perftest,
    deadline: Deadline,
    *,
    allows_gpu: bool,
    refuse_if_busy: Callable[[], None],
    say: Callable[[str], None],
) -> None:
    host, port = address
    if host != EVERY_ADDRESS and not perftest.can_bind:
        raise InputError(
            f"this perftest cannot listen only on {host}: before 23.07 it listens on every address. To allow that, "
            f"use --listen {EVERY_ADDRESS}"
        )
    try:
        door = socket.create_server(address)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    with door:
        say(f"waiting up to {deadline.left():.0f} s on {host}:{port} for `hostcheck probe --peer`")
        connection, channel, peer = _first_peer(door, deadline, say)
    with connection:
        try:
            try:
                refuse_if_busy()  # a job may have started while we waited
            except InputError:
                channel.send(refusal="a job is using its NICs")
                raise
            channel.send(protocol=PROTOCOL, rails=[str(plan.rail) for plan in plans])
            while "rail" in (request := channel.receive(2 * SETUP_SECONDS)):
                plan = next((plan for plan in plans if str(plan.rail) == request["rail"]), None)
                load = Load(*(field(request, name, kind) for name, kind in Load.__annotations__.items()))
                if not plan or not 0 < load.seconds <= MOST_SECONDS or not 0 < load.queue_pairs <= MOST_QUEUE_PAIRS:
                    raise Broken("it asked for a rail or a load that this host does not offer")
                say(f"serving {plan.rail} to {peer}")
                _serve(channel, plan, load._replace(uses_gpu=load.uses_gpu and allows_gpu), perftest, address, deadline)
        except Broken as broken:
            raise InputError(f"{peer} did not finish: {broken if deadline.left() else 'the deadline passed'}") from None
    say(f"{peer} has finished, and has the results")


def _first_peer(
    door: socket.socket, deadline: Deadline, say: Callable[[str], None]
) -> tuple[socket.socket, Channel, str]:
    while left := deadline.left():
        door.settimeout(left)
        try:
            connection, (peer, _) = door.accept()
        except (TimeoutError, ConnectionError):
            continue
        channel = Channel(connection, deadline)
        try:
            if channel.receive(_GREETING_SECONDS).get("protocol") == PROTOCOL:
                return connection, channel, peer
        except Broken:
            pass
        connection.close()
        say(f"ignored {peer}, which is not a hostcheck probe of this release")
    raise InputError("no peer connected before the deadline")


def _serve(
    channel: Channel, plan: Plan, load: Load, perftest: Perftest, address: tuple[str, int], deadline: Deadline
) -> None:
    if plan.obstacle:
        channel.send(failure=plan.obstacle, is_down=plan.rail.port.state.assuming("ACTIVE") != "ACTIVE")
        return
    try:
        with server(perftest, plan, load, address[0], address[1] + 1, deadline) as served:
            channel.send(gbps=float(plan.rail.gbps.assuming(0)))
            channel.receive(load.seconds + 2 * SETUP_SECONDS)
            printed = served.output()
    except NotServed as error:
        channel.send(failure=str(error))
    else:
        channel.send(output=printed[-_OUTPUT_SENT:])
