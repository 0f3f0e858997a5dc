"""Ranks on a built server that queue, write, stop and keep their GPUs busy, and launchers that wait for their peers."""

from tests.gpu_texts import QUERY

PIDS = (5000, 5100, 5200, 5300)
HERE, THERE = "0A0200C0", "0B0200C0"  # 192.0.2.10 and 192.0.2.11, as /proc/net/tcp writes them
TORCH = "/opt/torch/lib/libtorch_cuda.so"


def set_work(server, *pids, ran=None, queued=0, written=None, state=None):
    """Set the processes' totals. The times are in seconds."""
    for pid in pids:
        folder = f"/proc/{pid}"
        if ran is not None:
            server.files[f"{folder}/schedstat"] = f"{int(ran * 1e9)} {int(queued * 1e9)} 9\n"
        if written is not None:
            server.files[f"{folder}/io"] = f"rchar: 1\nwchar: {written}\n"
        if state:
            name, _, rest = server.files[f"{folder}/stat"].partition(") ")
            server.files[f"{folder}/stat"] = f"{name}) {state}{rest[1:]}"
    return server


def set_loads(server, *loads):
    """Give each GPU a load, as its busy percentage and its watts."""
    server.files.pop(QUERY, None)
    first, *rest = server.tree().files[QUERY].decode().split("</gpu>")
    for (busy, watts), following in zip(loads, rest, strict=True):
        power = f"<power_draw>{watts} W</power_draw><power_limit>700 W</power_limit>"
        first += f"<utilization><gpu_util>{busy} %</gpu_util></utilization>"
        first += f"<power_readings>{power}</power_readings></gpu>{following}"
    server.files[QUERY] = first
    return server


def listens(port):
    return f"00000000:{port:04X} 00000000:0000 0A"


def connects(port, to=THERE):
    return f"{HERE}:9C41 {to}:{port:04X} 01"


def accepted(port, peer=HERE):
    return f"{HERE}:{port:04X} {peer}:9C41 01"


def serves(port):
    """Return the sockets of a store, and of its own process as its client."""
    return [listens(port), connects(port, HERE), accepted(port)]


def add_waiter(server, command, sockets=(), *, pid=4900, age=600, env=None, opens=()):
    """Add a process that has loaded PyTorch and has these sockets."""
    links = [f"socket:[{800 + number}]" for number in range(len(sockets))]
    server.add_process(pid, env=env or {"HOME": "/"}, age=age, maps=[TORCH], opens=[*links, *opens])
    rows = (f"{number}: {row} 0 0 0 1000 0 {800 + number}\n" for number, row in enumerate(sockets))
    server.files |= {f"/proc/{pid}/net/tcp": "".join(rows), f"/proc/{pid}/cmdline": command.replace(" ", "\0")}
    return server
