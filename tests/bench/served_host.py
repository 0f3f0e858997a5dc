"""The host that the `serve` benchmarks read, and `serve` with its clock sped up."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

from tests.builder import gpu_server
from tests.serving import replace_file, serving

USUAL_INTERVAL = 15
_CYCLE_SECONDS = 0.05  # about what one takes, however short the interval
# Files of a real NIC that the builder leaves out, since only node_exporter reads them.
_PORT_FILES = """VL15_dropped multicast_rcv_packets multicast_xmit_packets port_rcv_constraint_errors port_xmit_wait
    port_rcv_remote_physical_errors port_rcv_switch_relay_errors port_xmit_constraint_errors unicast_rcv_packets
    unicast_xmit_packets"""
_NETDEV_FILES = """addr_assign_type addr_len address broadcast carrier carrier_changes carrier_up_count dev_id dormant
    duplex flags iflink link_mode name_assign_type netdev_group speed tx_queue_len type"""


class ServedHost:
    """A copy of a capture, in which time passes and traffic flows."""

    def __init__(self, folder):
        self.folder = folder
        self._uptime = float((folder / "proc/uptime").read_text().split()[0])
        self._traffic = list(folder.glob("sys/class/infiniband/*/ports/*/counters/port_*_[dp]a[tc]*"))

    def set_age(self, seconds):
        replace_file(self.folder / "proc/uptime", f"{self._uptime + seconds:.2f} 0\n")
        for path in self._traffic:
            replace_file(path, f"{int((self._uptime + seconds) * 1e9)}\n")

    @contextlib.contextmanager
    def serve(self, interval):
        """Slow sources fall due after as many cycles as at the usual interval. Gives a function to age the host."""
        scale = max(interval, _CYCLE_SECONDS) / USUAL_INTERVAL
        prelude = f"from hostcheck.daemon.fact_cache import MAX_AGES as a; a.update({{n: a[n] * {scale} for n in a}})"
        with serving("--from", self.folder, "--interval", interval, prelude=prelude) as server:
            began = time.monotonic()
            yield server, lambda: self.set_age((time.monotonic() - began) / scale)


def _build(folder, has_job):
    server = gpu_server()
    server.nccl_conf["NCCL_IB_HCA"] = "=" + ",".join(nic.name for nic in server.nics)
    for gbps in (25, 25, 200):
        server.add_nic(server.root_port(), model=0x101F, gbps=gbps)
    for nic in server.nics:
        paths = [f"infiniband/{nic.name}/ports/1/counters/{name}" for name in _PORT_FILES.split()]
        paths += [f"net/{nic.netdev}/{name}" for name in _NETDEV_FILES.split()]
        server.files |= {f"{nic.pci.folder}/{path}": "1\n" for path in paths}
    if has_job:
        server.add_job()
    server.write(folder)


@contextlib.contextmanager
def served_host(capture=None, has_job=False):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "host")
        if capture:
            shutil.copytree(capture, folder, symlinks=True)
        else:
            _build(folder, has_job)
        yield ServedHost(folder)
