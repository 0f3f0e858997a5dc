"""Reads the libraries that a process has mapped, and the devices and sockets that it has opened."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Cause, Fact, Known, Unknown, Unseen
from hostcheck.collectors.libraries import LIBRARIES, TRANSFER_LIBRARIES, maps_any, started_libraries
from hostcheck.collectors.sources.base import Source

# PyTorch makes a process a rank by itself: it has collectives of its own, and older wheels have NCCL linked in.
_PYTORCH_FILES = ("/libtorch_cuda.so", "/libtorch_hip.so", "/libtorch_cpu.so")
_RANK_FILES = (*_PYTORCH_FILES, *(library.file for library in LIBRARIES))
_POOLS = tuple(dict.fromkeys(library.connection_mark for library in LIBRARIES if library.connection_mark))
OWN_VERBS = "/libibverbs-"  # the copy that a wheel brings, with its providers
_TRANSFER_FILES = tuple(dict.fromkeys(file for library in TRANSFER_LIBRARIES for file in library.files))
_KEPT_FILES = (*_RANK_FILES, *_POOLS, *_TRANSFER_FILES, OWN_VERBS, "/libibverbs.so", "/libfabric.so", "/libamdhip64.so")
_KEPT_PATTERNS = tuple(f"{name}*" for name in _KEPT_FILES)
_MAPPED_NAME = rf"/(?:{'|'.join(re.escape(name.removeprefix('/')) for name in _KEPT_FILES)})[^\n]*"
_KEPT_MARK = "mapped "
_MAX_MAPS_BYTES = 16 << 20
_MAX_LIBRARIES, _MAX_POOLS, _MAX_PATH_LENGTH = 64, 256, 1024
_GPU_NODES = ("/dev/nvidia", "/dev/dri/renderD", "/dev/kfd")
_MAX_DEVICES = 1024
_TICKS_PER_SECOND = 100


class Mapped(NamedTuple):
    libraries: tuple[str, ...]
    pools: Fact[frozenset[str]]  # the shared memory files that its libraries make once they have connected

    @property
    def can_communicate(self) -> bool:
        """The process has loaded PyTorch or a communication library."""
        return maps_any(self.libraries, *_RANK_FILES) or bool(started_libraries(self.libraries))


class Opened(NamedTuple):
    devices: tuple[str, ...] = ()  # GPU and RDMA device nodes
    sockets: frozenset[int] = frozenset()  # by inode

    @property
    def has_gpu(self) -> bool:
        return any(node.startswith(_GPU_NODES) for node in self.devices)


class Activity(NamedTuple):
    """What a process of a job is doing."""

    parent: int
    started: float  # seconds after boot
    libraries: tuple[str, ...]
    pools: Fact[frozenset[str]]
    threads: Fact[frozenset[int]]
    devices: tuple[str, ...]
    sockets: frozenset[int]

    @property
    def has_collectives(self) -> bool:
        """The process has loaded PyTorch or a collective library."""
        return maps_any(self.libraries, *_RANK_FILES)

    @property
    def holds_verbs_device(self) -> bool:
        return any(node.startswith("/dev/infiniband/uverbs") for node in self.devices)


def read_mapped(source: Source, pid: int) -> Fact[Mapped]:
    """Return the communication libraries and NCCL's shared memory files that a process has mapped."""
    path = f"/proc/{pid}/maps"
    unrecorded = source.not_recorded("mapped", _KEPT_PATTERNS)

    def keep(maps: str) -> str:
        names = re.finditer(_MAPPED_NAME, maps)
        lines = (maps[maps.rfind("\n", 0, found.start()) + 1 : found.end()] for found in names)
        paths = dict.fromkeys(line[line.find("/") :] for line in lines)
        libraries = [each for each in paths if not each.startswith(_POOLS)]
        if len(libraries) > _MAX_LIBRARIES or any(len(each) > _MAX_PATH_LENGTH for each in paths):
            raise Unseen(path, "its libraries are too many, or their names too long")
        pools = sorted(each for each in paths if each.startswith(_POOLS))[:_MAX_POOLS]
        return "".join(f"{_KEPT_MARK}{each}\n" for each in (*libraries, *pools))

    def parse(kept: str) -> Mapped:
        paths = [line.removeprefix(_KEPT_MARK) for line in kept.split("\n") if line]
        pools: Fact[frozenset[str]] = Known(frozenset(file for file in paths if file.startswith(_POOLS)), path)
        if unrecorded.issuperset(f"{pool}*" for pool in _POOLS):
            pools = Unknown(path, Cause.NOT_CAPTURED)
        return Mapped(tuple(file for file in paths if not file.startswith(_POOLS)), pools)

    return source.whole_text(path, keep, _MAX_MAPS_BYTES).map(parse)


def read_opened(source: Source, pid: int) -> Fact[Opened]:
    folder, scan = f"/proc/{pid}/fd", source.unrecorded()

    def of_interest(descriptors: list[str]) -> dict[str, str]:
        targets = ((each, scan.link(f"{folder}/{each}").if_absent("").value) for each in descriptors)
        return {each: to for each, to in targets if to.startswith((*_GPU_NODES, "/dev/infiniband/", "socket:["))}

    targets = scan.listing(folder).map(of_interest)
    if scan is not source:
        for descriptor in source.listing(folder, targets.assuming({}).__contains__).assuming([]):
            source.link(f"{folder}/{descriptor}")
    return targets.map(_opened)


def _opened(targets: Mapping[str, str]) -> Opened:
    devices = {target[:_MAX_PATH_LENGTH] for target in targets.values() if target.startswith("/")}
    if len(devices) > _MAX_DEVICES:
        raise ValueError("too many devices")
    sockets = frozenset(int(target[8:-1]) for target in targets.values() if target.startswith("socket:["))
    return Opened(tuple(sorted(devices)), sockets)


def read_birth(source: Source, pid: int) -> Fact[tuple[int, float]]:
    """Return a process's parent pid, and its start time in seconds after boot."""
    fields = source.text(f"/proc/{pid}/stat").map(lambda text: text.rpartition(")")[2].split())
    return fields.map(lambda found: (int(found[1]), int(found[19]) / _TICKS_PER_SECOND))


def read_activity(source: Source, pid: int, mapped: Mapped, opened: Opened) -> Fact[Activity]:
    """Return what a process is doing.

    Call this last. The fact is known only if the process still exists and the budget did not cut off an earlier read.
    """
    threads = source.listing(f"/proc/{pid}/task", str.isdecimal).map(lambda names: frozenset(map(int, names)))
    return read_birth(source, pid).map(lambda birth: Activity(*birth, *mapped, threads, *opened))
