"""RDMA devices, as the tools' texts in a capture show them together."""

from typing import Any

from hostcheck.collectors.fact import Cause, Fact, FromText, Known, Unknown
from hostcheck.collectors.names import natural
from hostcheck.collectors.nic.rdma_places import with_places
from hostcheck.collectors.nic.rdma_records import ETHERNET, RdmaDevice, RdmaDevices, RdmaPort, Record, by_name
from hostcheck.collectors.nic.tools.dcb import DCB_APP, DCB_PFC
from hostcheck.collectors.nic.tools.ethtool import PAUSE, STATISTICS
from hostcheck.collectors.nic.tools.ibdev2netdev import IBDEV2NETDEV
from hostcheck.collectors.nic.tools.mlnx_qos import MLNX_QOS
from hostcheck.collectors.nic.tools.rdma_tools import (
    IBSTAT,
    IBSTATUS,
    IBV_DEVINFO,
    RDMA_LINK,
    RDMA_LINK_JSON,
    SHOW_GIDS,
)
from hostcheck.collectors.sources.base import Source


def read_rdma_texts(source: Source) -> Fact[RdmaDevices]:
    """Merge the tools' texts into one list of devices. If two tools give the same fact, the earlier one counts."""
    ibstat = source.stored(IBSTAT)
    if not source.live and not ibstat.known:
        # ibstat gives up at the first device that it cannot read; those before it still count.
        ibstat = source.command(*IBSTAT.argv()).map(lambda output: IBSTAT.parse(output.text))
    others = (IBSTATUS, RDMA_LINK, RDMA_LINK_JSON, IBDEV2NETDEV, SHOW_GIDS)
    parsed = [source.stored(IBV_DEVINFO), ibstat, *map(source.stored, others)]
    known = [fact for fact in parsed if fact.known]
    if not known:
        tried = next((fact for fact in parsed if fact.cause is not Cause.NOT_CAPTURED), parsed[0])
        return Unknown(tried.origin, tried.why)
    merged = []
    for versions in by_name(device for fact in known for device in fact.value):
        ports = by_name(port for version in versions for port in version.ports)
        merged.append(_merge(versions)._replace(ports=tuple(map(_merge_port, ports))))
    return FromText(with_places(source, tuple(merged)), ", ".join(fact.origin for fact in known))


def _merge(versions: list[Record]) -> Record:
    def best(values: tuple[Any, ...]) -> Any:
        return next(filter(_is_given, values), values[0])

    return type(versions[0])(*map(best, zip(*versions, strict=True)))


def _is_given(value: object) -> bool:
    return value.known if isinstance(value, Fact) else value is not None


def _merge_port(versions: list[RdmaPort]) -> RdmaPort:
    # Only show_gids, which comes last, names each GID's interface.
    return _merge(versions)._replace(gids=_merge(versions[::-1]).gids)


def ports_asked_about(source: Source) -> Fact[RdmaDevices] | None:
    """Return a RoCE port for each interface whose QoS text was given without any list of RDMA devices."""
    names = set()
    for file in source.stored_commands():
        for tool in (MLNX_QOS, DCB_PFC, DCB_APP, PAUSE, STATISTICS):
            if arguments := tool.arguments_of(file):
                names.add(arguments["netdev"])
    given = "the tool's output"
    port = RdmaPort(1, link_layer=Known(ETHERNET, given), is_asked_about=True)
    devices = tuple(RdmaDevice(name, (port._replace(netdev=name),)) for name in sorted(names, key=natural))
    return FromText(devices, given) if devices else None
