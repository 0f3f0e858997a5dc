"""The commands that change a port's QoS, each vendor's in the order that its driver needs."""

from collections.abc import Iterator
from typing import NamedTuple

ROCE_UDP_PORT = 4791
_BROADCOM_CNP_PRIORITY = 7
Commands = Iterator[tuple[object, ...]]


class QosChange(NamedTuple):
    """What is to change on one physical port, and what the commands need to know of it."""

    netdev: str
    pfc: tuple[int, ...] = ()  # the priorities to protect; empty leaves PFC as it is
    dscp: tuple[int, int] | None = None  # a DSCP to trust, and its priority
    ends_pause: bool = False
    ends_pfc: bool = False
    pfc_before: tuple[int, ...] = ()
    trusts_dscp: bool = False
    has_mlnx_qos: bool = False
    tool_ports: tuple[str, ...] = ()  # the port, as the vendor's tool names it


def by_dcb(change: QosChange) -> Commands:
    yield from _end_pause(change)
    yield from _dcb_dscp(change)
    yield from _dcb_pfc(change)


def by_mlnx_qos(change: QosChange) -> Commands:
    """Yield the commands for ConnectX. ConnectX clears PFC when global pause is set, so pause goes first."""
    if not change.has_mlnx_qos:
        yield from by_dcb(change)
        return
    tool = ("mlnx_qos", "-i", change.netdev)
    yield from _end_pause(change)
    if change.dscp and not change.trusts_dscp:
        yield *tool, "--trust", "dscp"
    # Trusting DSCP starts from the default table.
    if change.dscp and (change.trusts_dscp or change.dscp[0] >> 3 != change.dscp[1]):
        yield *tool, "--dscp2prio", "set,{},{}".format(*change.dscp)
    if change.pfc or change.ends_pfc:
        yield *tool, "--pfc", ",".join(str(int(priority in change.pfc)) for priority in range(8))


def by_dcb_with_ets(change: QosChange) -> Commands:
    """Yield the `dcb` commands for Broadcom.

    Broadcom refuses PFC until ETS is set. Pause goes last, so that a step that fails leaves flow control on.
    """
    if change.pfc and change.pfc != change.pfc_before:
        classes = {_BROADCOM_CNP_PRIORITY: 2} | dict.fromkeys(change.pfc, 1)
        yield (
            *("dcb", "ets", "set", "dev", change.netdev),
            *("tc-tsa", "all:strict", "0:ets", "1:ets", "tc-bw", "all:0", "0:50", "1:50"),
            *("prio-tc", "all:0", *(f"{priority}:{classes[priority]}" for priority in sorted(classes))),
        )
        yield from _dcb_pfc(change)
    elif change.ends_pfc:
        yield from _dcb_pfc(change)
    if change.dscp:
        yield "dcb", "app", "replace", "dev", change.netdev, "dgram-port-prio", f"{ROCE_UDP_PORT}:{change.dscp[1]}"
    yield from _dcb_dscp(change)
    yield from _end_pause(change)


def by_nicctl(change: QosChange) -> Commands:
    """Yield the `nicctl` commands for Pollara.

    Pollara has no DCB, and `ethtool -A` would put link pause in the place of PFC.
    """
    qos = ("nicctl", "update", "qos")
    for port in [["-p", name] for name in change.tool_ports] or [[]]:
        if change.pfc or change.ends_pause:
            pause = ("--pause-type", "pfc", "--rx-pause", "enable", "--tx-pause", "enable")
            yield "nicctl", "update", "port", *(port or ["--all"]), *pause
        if change.dscp and not change.trusts_dscp:
            yield *qos, *port, "--classification-type", "dscp"
        if change.dscp:
            yield *qos, "dscp-to-priority", *port, "--dscp", change.dscp[0], "--priority", change.dscp[1]
        for priority in sorted({*change.pfc} ^ {*change.pfc_before}) if change.pfc or change.ends_pfc else ():
            state = "enable" if priority in change.pfc else "disable"
            yield *qos, "pfc", *port, "--priority", priority, "--no-drop", state


def _end_pause(change: QosChange) -> Commands:
    if change.ends_pause:
        yield "ethtool", "-A", change.netdev, "rx", "off", "tx", "off"


def _dcb_dscp(change: QosChange) -> Commands:
    if change.dscp:
        yield "dcb", "app", "replace", "dev", change.netdev, "dscp-prio", "{}:{}".format(*change.dscp)


def _dcb_pfc(change: QosChange) -> Commands:
    if change.pfc or change.ends_pfc:
        yield "dcb", "pfc", "set", "dev", change.netdev, "prio-pfc", "all:off", *(f"{p}:on" for p in change.pfc)
