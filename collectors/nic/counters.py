"""Counter readings of RDMA ports, their netdevs and PCIe links, under their raw names."""

from collections.abc import Iterable, Mapping
from typing import Any

from hostcheck.collectors.fact import Fact, Known, Unknown, first_known
from hostcheck.collectors.machine import pci
from hostcheck.collectors.nic import counter_names, netdev, rdma
from hostcheck.collectors.nic.tools.ethtool import parse_statistics
from hostcheck.collectors.sources.base import Source

Readings = Mapping[str, Fact[int]]  # a counter that the device lacks is left out
AER_KINDS = ("correctable", "nonfatal", "fatal")
_UNREADABLE = (1 << 64) - 1  # ionic's way to say so


def read_port_counters(source: Source, device: str, port: int) -> Readings:
    folder = f"{rdma.CLASS}/{device}/ports/{port}"
    readings = _read_folder(source, f"{folder}/counters", counter_names.PORT)
    if any(fact.why == _REFUSED for fact in readings.values()):
        return readings
    own_folder = source.listing(f"{folder}/hw_counters", counter_names.HARDWARE.__contains__)
    # irdma may keep them with the device.
    hardware = f"{rdma.CLASS}/{device}" if own_folder.absent else folder
    return {**_read_folder(source, f"{hardware}/hw_counters", counter_names.HARDWARE), **readings}


_REFUSED = "invalid argument"


def _read_folder(source: Source, folder: str, wanted: Mapping[str, object]) -> Readings:
    names = source.listing(folder, wanted.__contains__).if_absent([])
    if not names.known:
        return dict.fromkeys(wanted, Unknown(folder, names.why))
    readings: dict[str, Fact[int]] = {}
    for name in names.value:
        readings[name] = reading = source.number(f"{folder}/{name}").map(_count)
        # A restricted function refuses every counter, and logs each refusal.
        if reading.why == _REFUSED:
            return dict.fromkeys(names.value, reading)
    return readings


def _count(value: Any) -> int:
    if not 0 <= int(value) < _UNREADABLE:
        raise ValueError(value)
    return int(value)


def read_netdev_counters(source: Source, name: str) -> Readings:
    wanted = counter_names.ETHTOOL
    statistics = first_known(
        source.query("ethtool", "statistics", name).map(lambda found: {n: found[n] for n in found.keys() & wanted}),
        lambda: source.stored_output("ethtool", "-S", name).map(lambda text: parse_statistics(text, wanted)),
    )
    readings: dict[str, Fact[int]] = dict.fromkeys(wanted, Unknown(statistics.origin, statistics.why))
    if statistics.known:
        found = statistics.value
        readings = {key: Known(found[key], f"ethtool -S {name}: {key}").map(_count) for key in sorted(found)}
    if not (carrier := source.number(f"{netdev.CLASS}/{name}/carrier_down_count").map(_count)).absent:
        readings["carrier_down_count"] = carrier
    return readings


def read_aer_counters(source: Source, bdf: str) -> Readings:
    """Each kind's total under its name, and each error that has occurred as "<kind> <error>"."""
    readings: dict[str, Fact[int]] = {}
    for kind in AER_KINDS:
        counts = source.text(f"{pci.DEVICES}/{bdf}/aer_dev_{kind}").map(lambda text: _aer_counts(text.splitlines()))
        if counts.absent:
            break
        # The total need not be the sum of the lines.
        readings[kind] = counts.map(lambda found: max(found.pop("TOTAL"), sum(found.values())))
        readings |= {f"{kind} {name}": Known(count, counts.origin) for name, count in counts.assuming({}).items()}
    return readings


def _aer_counts(lines: Iterable[str]) -> dict[str, int]:
    rows = (line.rpartition(" ") for line in lines if not line.endswith(" 0") or line.startswith("TOTAL"))
    return {"TOTAL" if name.startswith("TOTAL") else name: _count(count) for name, _, count in rows}
