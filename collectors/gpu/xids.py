"""The hardware events in the kernel log."""

from typing import NamedTuple

from hostcheck.collectors.fact import NOT_NEEDED, Fact, Known, Unknown, first_known
from hostcheck.collectors.machine.kmsg import KMSG
from hostcheck.collectors.machine.pci import NVIDIA, PciTree, gpu_vendors
from hostcheck.collectors.machine.tools.dmesg import DMESG, EARLIER_BOOTS, KernelEvent, parse_log
from hostcheck.collectors.sources.base import Source


class KernelLog(NamedTuple):
    """The kernel log's hardware events, oldest first."""

    events: tuple[KernelEvent, ...]
    of_earlier_boots: tuple[KernelEvent, ...] = ()  # only a bug report has them


def read_xids(source: Source, pci: Fact[PciTree]) -> Fact[KernelLog]:
    if source.live and NVIDIA not in gpu_vendors(pci):
        return NOT_NEEDED
    live = source.query(KMSG).map_json("\n".join).map(parse_log)
    events = first_known(live, lambda: source.stored(DMESG))
    earlier = source.stored(EARLIER_BOOTS).assuming(()) if EARLIER_BOOTS.file() in source.stored_commands() else ()
    if events.known:
        return Known(KernelLog(events.value, earlier), "kernel log")
    has_text = DMESG.file() in source.stored_commands()
    return Unknown("kernel log", source.stored(DMESG).why if has_text else live.why)
