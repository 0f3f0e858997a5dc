"""`probe --peer`: has the listener start the far end of each rail."""

import contextlib
import socket
from collections.abc import Iterator, Sequence

from hostcheck.collectors.errors import InputError
from hostcheck.probe.channel import PROTOCOL, Broken, Channel, field
from hostcheck.probe.measure import SETUP_SECONDS, Deadline, NotServed, Serve, Served
from hostcheck.probe.plan import Load, Plan
from hostcheck.rules.views.fabric.measured import FarEnd

_CONNECT_SECONDS = 10


@contextlib.contextmanager
def peer_at(name: str, address: tuple[str, int], own_rails: Sequence[str], deadline: Deadline) -> Iterator[Serve]:
    try:
        connection = socket.create_connection(address, _CONNECT_SECONDS)
    except OSError as error:
        raise InputError(
            f"cannot reach {name} on port {address[1]}: {error.strerror or 'no answer'}. "
            "Start `hostcheck probe --listen ADDRESS` there first"
        ) from None
    with connection:
        channel = Channel(connection, deadline)
        try:
            channel.send(protocol=PROTOCOL)
            if "refusal" in (greeting := channel.receive(SETUP_SECONDS)):
                raise Broken(field(greeting, "refusal", str))
            same = same_rails(own_rails, list(map(str, field(greeting, "rails", list))))
        except Broken as broken:
            raise InputError(f"cannot probe {name}: {broken}") from None

        @contextlib.contextmanager
        def serve(plan: Plan, load: Load) -> Iterator[Served]:
            if not (rail := same.get(str(plan.rail))):
                raise NotServed("the peer offers no such rail")
            try:
                channel.send(rail=rail, **load._asdict())
                if "failure" in (answer := channel.receive(SETUP_SECONDS + 5)):
                    down = FarEnd(name, rail) if answer.get("is_down") else None
                    raise NotServed(f"on the peer, {field(answer, 'failure', str)}", down)
                yield Served(
                    address[0], address[1] + 1, output, FarEnd(name, rail, field(answer, "gbps", float) or None)
                )
            except Broken as broken:
                connection.close()  # a late answer must not be taken for the next rail's
                raise NotServed(f"the peer did not finish: {broken}") from None

        def output() -> str:
            channel.send(done=True)
            return str(field(channel.receive(SETUP_SECONDS), "output", str))

        yield serve
        with contextlib.suppress(Broken):
            channel.send(finished=True)


def same_rails(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Pair our rails with the peer's.

    Hosts with equally many rails are paired by order, since a storage NIC can shift the names. Others are paired by
    name.
    """
    if len(ours) == len(theirs) and set(ours) != set(theirs):
        return dict(zip(ours, theirs, strict=True))
    return {name: name for name in ours if name in theirs}
