"""Reads the parts of a process that its libraries' choices depend on. Only a few variables are kept."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from hostcheck.collectors.fact import Absent, Cause, Fact, Known, Unknown, Unseen
from hostcheck.collectors.job import torchrun
from hostcheck.collectors.libraries import VARIABLE_PREFIXES
from hostcheck.collectors.machine.cpu_lists import parse_list
from hostcheck.collectors.sources.base import Source, User, keep_lines

RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE")
_KEPT_VARIABLES = frozenset(
    (
        *RANK_VARIABLES,
        *LOCAL_RANK_VARIABLES,
        *JOB_VARIABLES,
        *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        *("PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_NODES", "SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
        *("SLURM_NTASKS", *torchrun.VARIABLES),
        *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
        *("HOME", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "FI_PROVIDER"),
        *("HSA_NO_SCRATCH_RECLAIM", "OFI_NCCL_EAGER_MAX_SIZE"),
    )
)
_KEPT_NAMES = "|".join((*(rf"{prefix}[^=\0]*" for prefix in VARIABLE_PREFIXES), *sorted(_KEPT_VARIABLES)))
_KEPT_ENTRY = rf"\0((?:{_KEPT_NAMES})=[^\0]*)"  # slow to compile, so `re` does that on first use
_KEPT_PATTERNS = _KEPT_VARIABLES | {f"{prefix}*" for prefix in VARIABLE_PREFIXES}
MAX_VARIABLES = 256
_MAX_ENVIRONMENT_BYTES = 2 << 20
_MAX_ENTRY_LENGTH, _MAX_PATH_LIST_LENGTH = 4096, 64 << 10
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH, _CAP_IPC_LOCK, CAP_SYS_ADMIN, _CAP_SYS_NICE = 1, 2, 14, 21, 23
_FIRST_USER_NAMESPACE = "user:[4026531837]"  # the kernel fixes this number
_MAX_STATUS_BYTES = 1 << 20
_STATUS_LINE = re.compile(r"(?m)^(?:Uid|Gid|Groups|PPid|NSpid|Kthread|CapEff|Cpus_allowed_list):.*\n?")
_NOBODY = User(-1)

Status = Mapping[str, list[str]]  # the words on the lines of /proc/PID/status, by name


class Process(NamedTuple):
    pid: int | None  # None: hostcheck's own
    name: str
    variables: Fact[Mapping[str, str]]
    memlock: Fact[float]  # bytes, or infinity
    may_lock_memory: Fact[bool]  # it has CAP_IPC_LOCK, so the limit does not hold
    uid: Fact[int]
    cpus: Fact[tuple[int, ...]]
    user: User = _NOBODY
    inherited: Mapping[str, str] = {}  # where it has blanked its variables, those of its nearest readable ancestor
    has_sys_nice: bool = False  # it is known to have that capability
    unrecorded: frozenset[str] = frozenset()  # the variables, or prefixes with `*`, that an older snapshot left out

    def variable(self, name: str) -> Fact[str]:
        """Return one variable: absent if it is not set, and unknown if it could not be read or was not recorded."""
        origin = f"{name} in {self.variables.origin}"
        if not self.variables.known:
            return self.variables.map(str)
        if name in self.variables.value:
            return Known(self.variables.value[name], origin)
        if any(fnmatchcase(name, pattern) for pattern in self.unrecorded):
            return Unknown(origin, Cause.NOT_CAPTURED)
        return Absent(origin)

    @property
    def folder(self) -> str:
        return _folder(self.pid)


def is_kept_variable(name: str) -> bool:
    return name in _KEPT_VARIABLES or name.startswith(VARIABLE_PREFIXES)


def _folder(pid: int | None) -> str:
    return f"/proc/{pid or 'self'}"


def read_variables(source: Source, pid: int | None) -> Fact[Mapping[str, str]]:
    path = f"{_folder(pid)}/environ"

    def keep(text: str) -> str:
        # Setting a process's title blanks the variables here, and the title may spill into their place.
        if text and "=" not in (text.partition("\0")[2] if "\0\0\0" in text else text):
            raise Unseen(path, Cause.OVERWRITTEN)
        entries = re.findall(_KEPT_ENTRY, f"\0{text}")
        if len(entries) > MAX_VARIABLES or any(map(_is_too_long, entries)):
            raise Unseen(path, "its variables are too many or too long")
        return "".join(f"{entry}\0" for entry in entries)

    entries = source.whole_text(path, keep, _MAX_ENVIRONMENT_BYTES).map(lambda text: text.split("\0")[-2::-1])
    return entries.map(lambda found: dict(entry.partition("=")[::2] for entry in found))


def _is_too_long(entry: str) -> bool:
    return len(entry) > (_MAX_PATH_LIST_LENGTH if entry.startswith("LD_LIBRARY_PATH=") else _MAX_ENTRY_LENGTH)


def read_status(source: Source, pid: int | None) -> Fact[Status]:
    lines = source.text(f"{_folder(pid)}/status", lambda text: "".join(_STATUS_LINE.findall(text)), _MAX_STATUS_BYTES)
    rows = lines.map(lambda text: [line.partition(":") for line in text.splitlines()])
    return rows.map(lambda found: {name: words.split() for name, _, words in found})


def has_capability(status: Status, number: int) -> bool:
    return bool(int(status["CapEff"][0], 16) >> number & 1)


def has_own_users(source: Source, pid: int | None) -> bool:
    """Return whether a process has its own user namespace.

    There, root's capabilities apply only to the container's own resources.
    """
    return source.link(f"{_folder(pid)}/ns/user").assuming(_FIRST_USER_NAMESPACE) != _FIRST_USER_NAMESPACE


def read_process(source: Source, pid: int | None, with_variables: bool = True) -> Process:
    folder, status, is_rootless = _folder(pid), read_status(source, pid), has_own_users(source, pid)
    limit = source.text(f"{folder}/limits", keep_lines("Max locked memory")).map(lambda text: text.split()[3])
    return Process(
        pid=pid,
        name=source.attribute(f"{folder}/comm").assuming("") if pid else "hostcheck",
        variables=read_variables(source, pid) if with_variables else Known({}, folder),
        memlock=limit.map(lambda text: float("inf") if text == "unlimited" else float(int(text))),
        may_lock_memory=status.map(lambda found: not is_rootless and has_capability(found, _CAP_IPC_LOCK)),
        uid=status.map(lambda found: int(found["Uid"][0])),
        cpus=status.map(lambda found: parse_list(found["Cpus_allowed_list"][0])),
        user=status.map(lambda found: _user(found, is_rootless)).assuming(_NOBODY),
        has_sys_nice=status.map(lambda found: has_capability(found, _CAP_SYS_NICE)).assuming(False),
        unrecorded=source.not_recorded("variables", _KEPT_PATTERNS),
    )


def _user(status: Status, is_rootless: bool) -> User:
    """Return the process's real user.

    Whoever set a set-user-ID program's variables does not have that program's powers.
    """
    is_capable = has_capability(status, _CAP_DAC_OVERRIDE) or has_capability(status, _CAP_DAC_READ_SEARCH)
    return User(
        uid=int(status["Uid"][0]),
        groups=frozenset(map(int, (*status.get("Gid", [])[:1], *status.get("Groups", [])))),
        reads_everything=is_capable and not is_rootless and len(set(status["Uid"])) == 1,
        has_own_namespace=is_capable and is_rootless,
    )


def read_own_process(source: Source) -> Process:
    return read_process(source, None)
