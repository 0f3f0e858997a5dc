"""Finds the processes that keep NVIDIA GPUs started by holding them open.

This scans every process, so it is rarely done.
"""

import re
from collections.abc import Iterator

from hostcheck.collectors.machine.system import read_first_cpu
from hostcheck.collectors.sources.base import Source, keep_lines

_FIRST_USER_ID = 1000
_MOST_DESCRIPTORS = 200  # a GPU's are among the first


def find_persistence_holders(source: Source) -> Iterator[int]:
    """Yield the pid of each real nvidia-persistenced that holds a GPU open.

    Ubuntu starts the daemon with persistence mode off, and any user can give a process its name.
    """
    for pid in _pids(source):
        if source.unrecorded().attribute(f"/proc/{pid}/comm").or_none() == "nvidia-persiste":
            _record(source, pid)
            status = source.text(f"/proc/{pid}/status", keep_lines("Uid:", "CapEff:", "Cpus_allowed_list:"))
            uid = status.map(lambda text: int(text.partition("Uid:")[2].split()[0]))
            if uid.assuming(_FIRST_USER_ID) < _FIRST_USER_ID and _open_gpus(source, pid):
                yield int(pid)


def count_held_gpus(source: Source) -> int:
    held: set[str] = set()
    for pid in _pids(source):
        if not _open_gpus(source.unrecorded(), pid) <= held:
            _record(source, pid)
            held |= _open_gpus(source, pid)
    return len(held)


def is_confidential_guest(source: Source) -> bool:
    """Return whether the host is a confidential VM.

    Under TDX or SEV a GPU starts once for each reset, so a first client that exits leaves it unusable.
    """
    flags = set(read_first_cpu(source).assuming({}).get("flags", "").split())
    if "hypervisor" not in flags:
        return False
    has_flag = not flags.isdisjoint(("tdx_guest", "sev", "sev_es", "sev_snp"))
    signs = ("/dev/tdx_guest", "/dev/sev-guest", "/sys/devices/system/cpu/sev")
    return has_flag or any(source.exists(path).or_none() for path in signs)


def _pids(source: Source) -> list[str]:
    return source.unrecorded().listing("/proc", str.isdecimal).assuming([])


def _record(source: Source, pid: str) -> None:
    source.listing("/proc", pid.__eq__)
    source.attribute(f"/proc/{pid}/comm")


def _open_gpus(source: Source, pid: str) -> set[str]:
    folder, scan = f"/proc/{pid}/fd", source.unrecorded()
    first = sorted(scan.listing(folder, str.isdecimal).assuming([]), key=int)[:_MOST_DESCRIPTORS]
    gpus = {name for name in first if re.fullmatch(r"/dev/nvidia\d+", scan.link(f"{folder}/{name}").assuming(""))}
    listed = source.listing(folder, gpus.__contains__).assuming([])
    return {source.link(f"{folder}/{name}").assuming("") for name in listed}
