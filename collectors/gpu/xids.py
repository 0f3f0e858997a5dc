"""The GPU driver's lines in the kernel log."""

from hostcheck.collectors.fact import NOT_NEEDED, Fact, Known, Unknown, first_known
from hostcheck.collectors.gpu.kmsg import KMSG
from hostcheck.collectors.gpu.tools.dmesg import DMESG, Xid, parse_xids
from hostcheck.collectors.machine.pci import NVIDIA, PciTree, gpu_vendors
from hostcheck.collectors.sources.base import Source


def read_xids(source: Source, pci: Fact[PciTree]) -> Fact[tuple[Xid, ...]]:
    """The Xids still in the log, oldest first."""
    if source.live and NVIDIA not in gpu_vendors(pci):
        return NOT_NEEDED
    xids = first_known(source.query(KMSG).map_json("\n".join).map(parse_xids), lambda: source.stored(DMESG))
    return Known(xids.value, "kernel log") if xids.known else Unknown("kernel log", xids.why)
