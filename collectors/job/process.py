"""One process, as far as NCCL's choices depend on it. No command line is read, and few variables are kept."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unseen
from hostcheck.collectors.machine.cpu_lists import parse_list
from hostcheck.collectors.sources.base import Source, keep_lines

RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE")
_KEPT_PREFIXES = ("NCCL_", "RCCL_")
_KEPT_VARIABLES = frozenset(
    (
        *RANK_VARIABLES,
        *LOCAL_RANK_VARIABLES,
        *JOB_VARIABLES,
        *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        *("PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
        *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
        *("HOME", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "FI_PROVIDER"),
    )
)
# One search, as every process's environment is gone through.
_KEPT_ENTRY = re.compile(rf"\0((?:(?:{'|'.join(_KEPT_PREFIXES)})[^=\0]*|{'|'.join(sorted(_KEPT_VARIABLES))})=[^\0]*)")
_LIBRARIES = ("/libnccl", "/librccl", "/libibverbs.so", "/libfabric.so", "/libtorch_cuda.so", "/libtorch_hip.so")
_DEVICES = ("/dev/nvidia", "/dev/dri/renderD", "/dev/kfd", "/dev/infiniband/")
_CAP_IPC_LOCK = 14
_FIRST_USER_NAMESPACE = "user:[4026531837]"  # the kernel fixes this number
_TICKS_PER_SECOND = 100


class Process(NamedTuple):
    pid: int | None  # None: hostcheck's own
    name: str
    variables: Fact[Mapping[str, str]]
    memlock: Fact[float]  # bytes, or infinity
    may_lock_memory: Fact[bool]  # it has CAP_IPC_LOCK, so the limit does not hold
    uid: Fact[int]
    cpus: Fact[tuple[int, ...]]

    @property
    def folder(self) -> str:
        return _folder(self.pid)


class Activity(NamedTuple):
    """What a rank is doing."""

    parent: Fact[int]
    started: Fact[float]  # seconds after boot
    libraries: tuple[str, ...]
    threads: Fact[frozenset[int]]
    devices: tuple[str, ...]  # its open GPU and RDMA device nodes
    has_remote_peer: Fact[bool]  # by TCP, as every NCCL communicator that spans hosts has


def is_kept_variable(name: str) -> bool:
    return name in _KEPT_VARIABLES or name.startswith(_KEPT_PREFIXES)


def _folder(pid: int | None) -> str:
    return f"/proc/{pid or 'self'}"


def read_variables(source: Source, pid: int | None) -> Fact[Mapping[str, str]]:
    path = f"{_folder(pid)}/environ"

    def keep(text: str) -> str:
        # Setting a process's title blanks the variables here, and the title may spill into their place.
        if text and "=" not in (text.partition("\0")[2] if "\0\0\0" in text else text):
            raise Unseen(path, Cause.OVERWRITTEN)
        return "".join(f"{entry}\0" for entry in _KEPT_ENTRY.findall(f"\0{text}"))

    entries = source.text(path, keep).map(lambda text: text.split("\0")[-2::-1])
    return entries.map(lambda found: dict(entry.partition("=")[::2] for entry in found))


def read_process(source: Source, pid: int | None, with_variables: bool = True) -> Process:
    folder = _folder(pid)
    status = source.text(f"{folder}/status", keep_lines("Uid:", "CapEff:", "Cpus_allowed_list:"))
    fields = status.map(lambda text: {line.split()[0]: line.split()[1] for line in text.splitlines()})
    limit = source.text(f"{folder}/limits", keep_lines("Max locked memory")).map(lambda text: text.split()[3])
    # Root in a rootless container has every capability, but the kernel heeds none of them when it pins memory.
    is_heeded = source.link(f"{folder}/ns/user").assuming(_FIRST_USER_NAMESPACE) == _FIRST_USER_NAMESPACE
    return Process(
        pid=pid,
        name=source.attribute(f"{folder}/comm").assuming("") if pid else "hostcheck",
        variables=read_variables(source, pid) if with_variables else Known({}, folder),
        memlock=limit.map(lambda text: float("inf") if text == "unlimited" else float(int(text))),
        may_lock_memory=fields.map(lambda found: is_heeded and bool(int(found["CapEff:"], 16) >> _CAP_IPC_LOCK & 1)),
        uid=fields.map(lambda found: int(found["Uid:"])),
        cpus=fields.map(lambda found: parse_list(found["Cpus_allowed_list:"])),
    )


def read_own_process(source: Source) -> Process:
    return read_process(source, None)


def read_libraries(source: Source, pid: int) -> Fact[tuple[str, ...]]:
    def keep(maps: str) -> str:
        paths = dict.fromkeys(line[line.find("/") :] for line in maps.splitlines() if "/lib" in line)
        return "".join(f"{path}\n" for path in paths if any(name in path for name in _LIBRARIES))

    return source.text(f"/proc/{pid}/maps", keep).map(lambda text: tuple(text.splitlines()))


def read_activity(source: Source, pid: int) -> Activity:
    folder = f"/proc/{pid}"
    stat = source.text(f"{folder}/stat").map(lambda text: text.rpartition(")")[2].split())

    def is_of_interest(descriptor: str) -> bool:
        return source.unrecorded().link(f"{folder}/fd/{descriptor}").assuming("").startswith((*_DEVICES, "socket:"))

    descriptors = source.listing(f"{folder}/fd", is_of_interest)
    targets = {source.link(f"{folder}/fd/{descriptor}").assuming("") for descriptor in descriptors.assuming([])}
    sockets = {target[8:-1] for target in targets if target.startswith("socket:")}
    return Activity(
        parent=stat.map(lambda fields: int(fields[1])),
        started=stat.map(lambda fields: int(fields[19]) / _TICKS_PER_SECOND),
        libraries=read_libraries(source, pid).assuming(()),
        threads=source.listing(f"{folder}/task", str.isdecimal).map(lambda names: frozenset(map(int, names))),
        devices=tuple(sorted(target for target in targets if target.startswith(_DEVICES))),
        has_remote_peer=descriptors.map(lambda _: _has_remote_peer(source, folder, sockets)),
    )


def _has_remote_peer(source: Source, folder: str, sockets: set[str]) -> bool:
    def keep(table: str) -> str:
        """One established connection is evidence enough, and its addresses are not needed."""
        for row in map(str.split, table.splitlines()):
            if len(row) > 9 and row[9] in sockets and row[3] == "01" and _may_join_ranks(row[1], row[2]):
                return f"0: 1:FFFF 2:FFFF 01 0 0 0 0 0 {row[9]}\n"
        return ""

    return bool(source.text(f"{folder}/net/tcp", keep).value or source.text(f"{folder}/net/tcp6", keep).or_none())


def _may_join_ranks(local: str, remote: str) -> bool:
    """NCCL takes any free port. A low one is a service's, such as a metrics or object store."""
    (here, _), (there, port) = local.split(":"), remote.split(":")
    return here != there and int(port, 16) >= 1024
