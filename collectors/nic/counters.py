"""Counter readings of RDMA ports, their netdevs and PCIe links, under their raw names."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown, first_known
from hostcheck.collectors.machine.pci import DEVICES, PciTree
from hostcheck.collectors.machine.pci_sysfs import RDMA_CLASS
from hostcheck.collectors.machine.system import Clock, read_clock
from hostcheck.collectors.nic import counter_names, netdev
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.netdev import Netdevs, ethernet_ports
from hostcheck.collectors.nic.queries.ethtool import ETHTOOL
from hostcheck.collectors.nic.rdma_records import PortKey, RdmaDevice, RdmaDevices, ports_in_use
from hostcheck.collectors.nic.tools.ethtool import STATISTICS
from hostcheck.collectors.sources.base import Source, decode

Readings = Mapping[str, Fact[int]]  # a counter that the device lacks is left out
AER_KINDS = ("correctable", "nonfatal", "fatal")
_UNREADABLE = (1 << 64) - 1  # ionic's way to say so


class Counters(NamedTuple):
    clock: Clock  # read with the counters, since rates are taken against it
    ports: Mapping[PortKey, Readings]
    netdevs: Mapping[str, Readings]
    pcie: Mapping[str, Readings]


def read_counters(source: Source, pci: Fact[PciTree], rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Counters:
    tree, nics = pci.assuming({}), {nic.bdf for nic in rdma.assuming(())}
    ends = [device for device in tree.values() if device.is_gpu or device.bdf in nics]
    links = dict.fromkeys(bdf for device in ends for bdf in (*device.bridges, device.bdf))
    physical = dict.fromkeys(each.name for _, _, each in ethernet_ports(rdma, netdevs))
    return Counters(
        clock=read_clock(source),
        ports={
            (device.name, port.number): _read_port(source, device, port.number) for device, port in ports_in_use(rdma)
        },
        netdevs={name: _read_netdev(source, name) for name in physical},
        pcie={bdf: _read_aer(source, bdf) for bdf in links if bdf in tree},
    )


def _read_port(source: Source, device: RdmaDevice, port: int) -> Readings:
    folder = f"{RDMA_CLASS}/{device.name}/ports/{port}"
    readings = _read_folder(source, f"{folder}/counters", counter_names.PORT)
    if any(fact.cause is Cause.REFUSED for fact in readings.values()):
        return readings
    own_folder = source.listing(f"{folder}/hw_counters", counter_names.HARDWARE.__contains__)
    # irdma may keep them with the device.
    hardware = f"{RDMA_CLASS}/{device.name}" if own_folder.absent else folder
    unrecorded = source.not_recorded("hw_counters", counter_names.HARDWARE_BY_DRIVER.get(device.driver or "", ()))
    unknown = dict.fromkeys(sorted(unrecorded), Unknown(f"{hardware}/hw_counters", Cause.NOT_CAPTURED))
    dead = driver_of(device.driver).dead_counters
    own = _read_folder(source, f"{hardware}/hw_counters", counter_names.HARDWARE)
    return {**unknown, **{name: count for name, count in own.items() if name not in dead}, **readings}


def _read_folder(source: Source, folder: str, wanted: Mapping[str, object]) -> Readings:
    names = source.listing(folder, wanted.__contains__).if_absent([])
    if not names.known:
        return dict.fromkeys(wanted, Unknown(folder, names.why))
    readings: dict[str, Fact[int]] = {}
    for name in names.value:
        readings[name] = reading = source.read(f"{folder}/{name}", 4096).map(_count)
        # A restricted function refuses every counter, and logs each refusal.
        if reading.cause is Cause.REFUSED:
            return dict.fromkeys(names.value, reading)
    return readings


def _count(value: Any) -> int:
    if not 0 <= (count := int(value)) < _UNREADABLE:
        raise ValueError(value)
    return count


def _read_netdev(source: Source, name: str) -> Readings:
    wanted = counter_names.ETHTOOL
    statistics = first_known(
        source.query(ETHTOOL, "statistics", name).map_json(lambda found: {n: found[n] for n in found.keys() & wanted}),
        lambda: source.stored(STATISTICS, netdev=name),
    )
    readings: dict[str, Fact[int]] = dict.fromkeys(
        wanted, Unknown(statistics.origin, statistics.cause or statistics.why)
    )
    if statistics.known:
        found = statistics.value
        readings = {key: Known(found[key], f"ethtool -S {name}: {key}").map_json(_count) for key in sorted(found)}
    if not (carrier := source.number(f"{netdev.CLASS}/{name}/carrier_down_count").map(_count)).absent:
        readings["carrier_down_count"] = carrier
    return readings


def _read_aer(source: Source, bdf: str) -> Readings:
    """Return each kind's total under its name, and each error that has occurred as "<kind> <error>"."""
    readings: dict[str, Fact[int]] = {}
    for kind in AER_KINDS:
        counts = source.read(f"{DEVICES}/{bdf}/aer_dev_{kind}").map(_aer_counts)
        if counts.absent:
            break
        readings[kind] = counts.map(lambda found: found[0])
        for name, count in counts.value[1] if counts.known else ():
            readings[f"{kind} {name}"] = Known(count, f"{counts.origin}: {kind} {name}")
    return readings


@lru_cache(maxsize=64)  # nearly all devices show the same zeros
def _aer_counts(data: bytes) -> tuple[int, tuple[tuple[str, int], ...]]:
    """Return the total, and the errors that have occurred. The kernel's total may differ from the sum of its lines."""
    rows = [line.rpartition(" ") for line in decode(data).splitlines()]
    counts = {"TOTAL" if name.startswith("TOTAL") else name: _count(count) for name, _, count in rows}
    total = counts.pop("TOTAL")
    return max(total, sum(counts.values())), tuple((name, count) for name, count in counts.items() if count)
