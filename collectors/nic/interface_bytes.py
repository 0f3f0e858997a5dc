"""The bytes on a network interface. Soft-RoCE counts none of its own, but sends them all through one."""

from collections.abc import Iterable, Mapping

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.nic.netdev import CLASS
from hostcheck.collectors.sources.base import Source

InterfaceBytes = Mapping[tuple[str, str], Fact[int]]  # by interface, and "sent_bytes" or "received_bytes"
_FILES = {"sent_bytes": "tx_bytes", "received_bytes": "rx_bytes"}


def read_interface_bytes(source: Source, names: Iterable[str]) -> InterfaceBytes:
    return {
        (name, way): source.number(f"{CLASS}/{name}/statistics/{file}")
        for name in names
        for way, file in _FILES.items()
    }
