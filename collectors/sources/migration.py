"""Brings a capture of an older format up to the current one, when it is opened.

This is the only module that knows what earlier releases wrote. The stored files are never changed.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Cause
from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.manifest import FORMAT, Manifest

# The names that each filter let into a format 1 snapshot. These lists describe past releases, so they never change.
_KEPT_BY_FIRST_RELEASE = {
    "variables": """
        NCCL_* RCCL_* RANK OMPI_COMM_WORLD_RANK PMI_RANK SLURM_PROCID LOCAL_RANK OMPI_COMM_WORLD_LOCAL_RANK
        MPI_LOCALRANKID SLURM_LOCALID SLURM_JOB_ID SLURM_STEP_ID MASTER_ADDR MASTER_PORT PMIX_NAMESPACE WORLD_SIZE
        LOCAL_WORLD_SIZE OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_SIZE PMI_SIZE MPI_LOCALNRANKS SLURM_STEP_NUM_NODES
        SLURM_NNODES SLURM_JOB_NUM_NODES CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HOME
        LD_LIBRARY_PATH VIRTUAL_ENV CONDA_PREFIX FI_PROVIDER""",
    "mapped": "/libnccl* /librccl* /libibverbs.so* /libfabric.so* /libtorch_cuda.so* /libtorch_hip.so*",
    "hw_counters": """
        np_ecn_marked_roce_packets np_cnp_sent rp_cnp_handled rp_cnp_ignored out_of_sequence packet_seq_err
        local_ack_timeout_err roce_slow_restart req_transport_retries_exceeded rx_ecn_marked_pkts tx_cnp_pkts
        rx_cnp_pkts seq_err_naks_rcvd to_retransmits max_retry_exceeded rx_roce_discards tx_pkts RxECNMrkd cnpSent
        cnpHandled cnpIgnored rx_rdma_ecn_pkts tx_rdma_cnp_pkts rx_rdma_cnp_pkts req_rx_pkt_seq_err resp_rx_outouf_seq
        tx_rdma_ack_timeout req_tx_retry_excd_err link_downed rcvd_seq_err retry_exceeded_err sent_pkts rcvd_pkts""",
}
_ALSO_KEPT_BY_LATER_RELEASES = {
    "variables": "HSA_NO_SCRATCH_RECLAIM OFI_NCCL_EAGER_MAX_SIZE",
    "mapped": "/libamdhip64.so* /dev/shm/nccl-*",
    "hw_counters": """
        tx_bytes rx_bytes rx_pkts rx_drops retrans_pkts retrans_timeout_events unresponsive_remote_events
        impaired_remote_conn_events tx_rdma_ucast_bytes rx_rdma_ucast_bytes""",
}
_READ_BY_LATER_RELEASES = "/sys/devices/system/cpu/modalias"
_MTU_CODES = {256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5}  # enum ibv_mtu


class Migrated(NamedTuple):
    """The manifest in the current format, and the files to read in place of the stored ones."""

    manifest: Manifest
    files: Mapping[str, bytes]


def from_format_1(stored: Source, manifest: Manifest, query_files: list[str]) -> Migrated:
    """Return what must change for a format 1 capture to read as a current one."""
    pids = stored.listing("/proc", str.isdecimal).assuming([])
    files = _shared_tcp_tables(stored, pids) | _verbs_answers(stored, query_files)
    kept = None
    if manifest.listings is not None:  # Only snapshots are filtered.
        files |= _marked_maps(stored, pids)
        kept = _kept_names(stored)
    misses = {**_closed_maps(manifest, pids), **manifest.misses}
    return Migrated(manifest._replace(format=FORMAT, kept=kept, misses=misses), files)


def _kept_names(stored: Source) -> dict[str, list[str]]:
    kept = {kind: names.split() for kind, names in _KEPT_BY_FIRST_RELEASE.items()}
    if stored.read(_READ_BY_LATER_RELEASES).cause is not Cause.NOT_CAPTURED:
        for kind, names in _ALSO_KEPT_BY_LATER_RELEASES.items():
            kept[kind] += names.split()
    return kept


def _marked_maps(stored: Source, pids: list[str]) -> dict[str, bytes]:
    """Return the memory maps with a word before each path. The first release stored bare paths."""
    files = {}
    for pid in pids:
        path = f"/proc/{pid}/maps"
        content = stored.read(path).assuming(b"")
        if content.startswith(b"/"):
            files[path] = b"".join(b"mapped " + line for line in content.splitlines(keepends=True))
    return files


def _closed_maps(manifest: Manifest, pids: list[str]) -> dict[str, str]:
    """Return a miss for the memory map of each process whose environment needed root.

    The first release did not try to read those maps.
    """
    why = Cause.NEEDS_ROOT.value
    return {f"read /proc/{pid}/maps": why for pid in pids if manifest.misses.get(f"read /proc/{pid}/environ") == why}


def _shared_tcp_tables(stored: Source, pids: list[str]) -> dict[str, bytes]:
    """Give each process the TCP sockets of all processes. In format 1, a table could hold only the process's own.

    A table must now cover its whole network namespace. Sockets are found by inode, which is unique on a host, so rows
    of other namespaces do no harm.
    """
    paths = []
    rows: dict[bytes, None] = {}
    for pid in pids:
        path = f"/proc/{pid}/net/tcp"
        if (ipv4 := stored.read(path)).known:
            paths.append(path)
            ipv6 = stored.read(f"{path}6").assuming(b"")
            rows |= dict.fromkeys(ipv4.value.splitlines() + ipv6.splitlines())
    return dict.fromkeys(paths, b"\n".join(rows)) if len(paths) > 1 else {}


def _verbs_answers(stored: Source, query_files: list[str]) -> dict[str, bytes]:
    """Return the verbs answers in the current form. The first release asked libibverbs only for each port's MTU."""
    files = {}
    for name in query_files:
        if name.startswith("verbs_"):
            answer = stored.read(f"/queries/{name}").map_json(lambda content: _verbs_answer(json.loads(content)))
            if answer.known:
                files[f"/queries/{name}"] = json.dumps(answer.value).encode()
    return files


def _verbs_answer(answer: Any) -> Any:
    if "listed" in answer:
        return answer
    devices = {}
    for name, device in answer.items():
        unknown = dict.fromkeys(("state", "width", "speed", "max_mtu"))
        devices[name] = {"limits": {}, "ports": [unknown | {"mtu": _MTU_CODES.get(mtu)} for mtu in device["mtus"]]}
    return {"listed": None, "devices": devices, "warnings": "", "library": None}
