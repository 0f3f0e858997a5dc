"""RDMA devices, ports and GIDs, from /sys/class/infiniband."""

from collections.abc import Collection, Mapping, Sequence

from hostcheck.collectors.fact import Absent, Cause, Fact, Known, Unknown
from hostcheck.collectors.machine.pci import DEVICES, addresses_in, card_of
from hostcheck.collectors.machine.pci_sysfs import RDMA_CLASS, rdma_address
from hostcheck.collectors.machine.vpd import manages_nvswitches
from hostcheck.collectors.names import natural
from hostcheck.collectors.nic.drivers import driver_of, family_of
from hostcheck.collectors.nic.rdma_records import ETHERNET, NOT_GIVEN, Gid, RdmaDevice, RdmaDevices, RdmaPort
from hostcheck.collectors.nic.shared_ports import with_shared_ports
from hostcheck.collectors.sources.base import Source

VERBS_CLASS = "/sys/class/infiniband_verbs"
# The kernel fills a GID table from the start, so a long gap after a usable entry is its end.
_GID_GAP = 8


def read_rdma(source: Source, pinned_gids: Collection[int] = ()) -> Fact[RdmaDevices]:
    """Read the RDMA devices. The GID table entries in `pinned_gids` are always read."""
    names = source.listing(RDMA_CLASS).if_absent([])
    if not names.known:
        return names.map(lambda _: ()) if (texts := _from_texts(source)) is None else texts
    verbs_nodes = read_verbs_nodes(source)
    devices = [_read_device(source, name, verbs_nodes, pinned_gids) for name in sorted(names.value, key=natural)]
    devices = with_shared_ports(source, devices)
    # Only some of a management card's functions carry the marker.
    internal = {card_of(device.bdf) for device in devices if device.is_internal and device.bdf}
    marked = (device._replace(is_internal=card_of(device.bdf or "") in internal) for device in devices)
    return Known(tuple(marked), RDMA_CLASS)


def read_verbs_nodes(source: Source) -> Fact[Mapping[str, str]]:
    nodes = source.listing(VERBS_CLASS, lambda name: name.startswith("uverbs")).if_absent([])
    return nodes.map(lambda names: {source.attribute(f"{VERBS_CLASS}/{node}/ibdev").value: node for node in names})


def _read_device(
    source: Source, name: str, verbs_nodes: Fact[Mapping[str, str]], pinned: Collection[int]
) -> RdmaDevice:
    folder, bdf = f"{RDMA_CLASS}/{name}", rdma_address(source, name)
    parent = source.attribute(f"{folder}/parent").or_none()
    numbers = sorted(map(int, source.listing(f"{folder}/ports", str.isdecimal).assuming([])))
    ports = tuple(_read_port(source, folder, number, bdf, parent, pinned) for number in numbers)
    # Reading VPD is slow, and management functions are InfiniBand.
    may_be_internal = any(port.link_layer.or_none() != ETHERNET for port in ports)
    is_internal = manages_nvswitches(source, bdf).assuming(False) if bdf and may_be_internal else False
    module = source.link_name(f"{DEVICES}/{bdf}/driver").or_none() if bdf else None
    family = "rxe" if parent and not name.startswith("siw") else family_of(name, module)
    return RdmaDevice(
        name=name,
        ports=ports or (RdmaPort(1),),
        bdf=bdf,
        driver=family,
        board=source.attribute(f"{folder}/board_id"),
        firmware=source.attribute(f"{folder}/fw_ver"),
        driver_version=source.attribute(f"/sys/module/{module}/version") if module else NOT_GIVEN,
        adapter=source.attribute(f"{folder}/sys_image_guid"),
        has_guid=source.text(f"{folder}/node_guid", _zero_or_one, 64).map(lambda text: bool(int(text))),
        verbs_node=verbs_nodes.map(lambda nodes: nodes.get(name, "")),
        is_internal=is_internal,
        is_iwarp=source.attribute(f"{folder}/node_type").assuming("").endswith("RNIC"),
        physical_function=source.link_name(f"{DEVICES}/{bdf}/physfn").or_none() if bdf else None,
        plugin=_find_plugin(source, driver_of(family).plugin_folders),
    )


def _zero_or_one(guid: str) -> str:
    """Reduce a GUID to 0 or 1. A GUID identifies the card, so a snapshot holds only whether it is set."""
    return str(min(1, int(guid.replace(":", ""), 16)))


def _find_plugin(source: Source, folders: Sequence[str]) -> Fact[str]:
    missing: Fact[str] = Absent("the NCCL plugin")
    for folder in folders:
        names = source.listing(folder, lambda name: name.startswith("libnccl-net"))
        if names.or_none():
            return Known(folder, folder)
        if not names.known and not names.absent and names.cause is not Cause.NOT_CAPTURED:
            missing = names.map(str)
    return missing


def _read_port(
    source: Source, device: str, number: int, bdf: str | None, parent: str | None, pinned: Collection[int]
) -> RdmaPort:
    folder = f"{device}/ports/{number}"
    link_layer = source.attribute(f"{folder}/link_layer").map(_link_layer)
    state = source.attribute(f"{folder}/state").map(_after_number)
    gids = read_gids(
        source, folder, pinned if link_layer.or_none() == ETHERNET and state.or_none() == "ACTIVE" else None
    )
    gids = gids.map(lambda table: {index: _without_foreign_name(source, gid, bdf) for index, gid in table.items()})
    named = (gid.netdev for gid in gids.assuming({}).values())
    return RdmaPort(
        number=number,
        state=state,
        physical_state=source.attribute(f"{folder}/phys_state").map(_after_number),
        link_layer=link_layer,
        gbps=source.attribute(f"{folder}/rate").map(_gbps),
        gids=gids,
        netdev=parent or next(filter(None, named), None) or _own_netdev(source, device, number),
    )


def _without_foreign_name(source: Source, gid: Gid, bdf: str | None) -> Gid:
    """Drop a GID's interface name if it is from another namespace.

    The kernel also lists other namespaces' GIDs, and a container's "eth0" is not the one that we can read.
    """
    if not gid.netdev:
        return gid
    folder = f"/sys/class/net/{gid.netdev}"
    cards = [card_of(place) for place in addresses_in(source.link(folder).assuming(""))]
    is_another_cards = bdf and cards and cards[-1] != card_of(bdf)
    return gid._replace(netdev=None) if is_another_cards or not source.exists(folder).assuming(True) else gid


def _link_layer(text: str) -> str:
    return {"IB": "InfiniBand", **{name: name for name in ("InfiniBand", ETHERNET, "Unknown", "Unspecified")}}[text]


def _after_number(text: str) -> str:
    number, name = text.split(": ")
    int(number)
    return name


def _gbps(text: str) -> float:
    rate, unit, *_ = text.split()
    if unit != "Gb/sec" or not 0 <= float(rate) < 1e6:
        raise ValueError(text)
    return float(rate)


def _own_netdev(source: Source, device: str, port: int) -> str | None:
    names = source.listing(f"{device}/device/net").assuming([])
    if len(names) > 1:
        names = [name for name in names if source.number(f"/sys/class/net/{name}/dev_port").or_none() == port - 1]
    return min(names, key=len, default=None)


def read_gids(source: Source, port: str, pinned: Collection[int] | None) -> Fact[Mapping[int, Gid]]:
    """Read a port's GID table. If `pinned` is None, read only the default entries."""
    table: dict[int, Gid] = {}
    last = 1 if pinned is None else 1 << 16
    index = 0
    while index <= last:
        entry = _read_gid(source, port, index)
        if not entry.known:
            if index and (entry.absent or entry.cause is Cause.NOT_CAPTURED):
                break
            return entry.map(lambda _: {})
        if gid := entry.value:
            table[index] = gid
            if pinned is not None and (last < 1 << 16 or gid.is_routable_v2):
                last = max(index + _GID_GAP, *pinned, 0)
        index += 1
    return Known(table, f"{port}/gids")


def _read_gid(source: Source, port: str, index: int) -> Fact[Gid | None]:
    text = source.attribute(f"{port}/gids/{index}")
    if text.cause is Cause.REFUSED:  # how some kernels answer for an unused entry
        return Known(None, text.origin)
    address = text.map(lambda digits: bytes.fromhex(digits.replace(":", "")))
    if address.known and len(address.value) != 16:
        return Unknown(text.origin, Cause.MALFORMED)
    if not any(address.assuming(b"")) or address.value == b"\xfe\x80" + bytes(14):
        return address.map(lambda _: None)
    kind, netdev = (source.attribute(f"{port}/gid_attrs/{name}/{index}").or_none() for name in ("types", "ndevs"))
    return Known(Gid(address.value, kind, netdev), text.origin)


def _from_texts(source: Source) -> Fact[RdmaDevices] | None:
    from hostcheck.collectors.nic.rdma_texts import ports_asked_about, read_rdma_texts

    if (described := read_rdma_texts(source)).known:
        return described
    return None if source.exists("/sys").or_none() else ports_asked_about(source)
