"""Reads the live host from inside a container that has the host's root mounted as a folder."""

import errno
import glob
import os
import re
from typing import Any

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.sources import driver_roots
from hostcheck.collectors.sources.base import DEADLINE
from hostcheck.collectors.sources.driver_roots import (
    DRIVER_ROOTS,
    NVIDIA_SMI,
    PROGRAM_FOLDERS,
    ToolCommand,
    resolve_below,
)
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.vantage import NO_NETWORK, NO_PROCESSES, VANTAGE

_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel fixes this number
_OF_PROCESSES = re.compile(r"/proc(/\d+(/.*)?)?")
# These answer for the reader's network namespace, whatever the mount. So do GIDs, with NVIDIA's drivers.
_OF_READERS_NETWORK = re.compile(r"/proc/(sys/|self/)?net(/.*)?|/sys/.*/(gids|gid_attrs)/.*")
_OF_MOUNTS_NETWORK = re.compile(r"/sys/(class/(net|infiniband\w*)|.*/net)(/.*)?")
_NEED_NO_NETWORK = (NVIDIA_SMI, "amd-smi", "rocm-smi", "kmsg")
_NOT_PRIVILEGED = "this container may not open the host's devices (it needs to be privileged)"


class HostRoot(LiveSource):
    """A live source for `--host-root`.

    If the container does not share a namespace with the host, that namespace's facts are unknown. The container's own
    values are never reported as the host's.
    """

    def __init__(self, folder: str, deadline: float = DEADLINE, lock_folder: str | None = None) -> None:
        super().__init__(deadline, lock_folder, root=_checked(folder))
        # A mount that is not recursive leaves these two empty. If we share the host's namespaces, ours serve.
        self._proc = self._root if _has_entries(f"{self._root}/proc") else ""
        self._sys = self._root if _has_entries(f"{self._root}/sys") else ""
        self._has_processes = self._shares_processes()
        self._has_network = self._shares_network()

    def query(self, query: Query, *arguments: str) -> Fact[Any]:
        if query is VANTAGE:
            return Known({"processes": self._has_processes, "network": self._has_network}, query.name)
        if not self._has_network and query.name not in _NEED_NO_NETWORK:
            return Unknown(query.name, NO_NETWORK)
        if not self._has_processes and query.name == "queue_pairs":  # the kernel would leave out the host's
            return Unknown(query.name, NO_PROCESSES)
        return super().query(query, *arguments)

    def _place(self, path: str, is_followed: bool = True) -> str:
        if not self._has_processes and _OF_PROCESSES.fullmatch(path):
            raise OSError(0, NO_PROCESSES)
        if not self._has_network:
            if _OF_READERS_NETWORK.fullmatch(path) or (not self._sys and _OF_MOUNTS_NETWORK.fullmatch(path)):
                raise OSError(0, NO_NETWORK)
            if path == "/proc/sys/kernel/hostname":
                path = "/etc/hostname"
        # The kernel's own links are relative, or are not followed by their text.
        for kind, top in (("/proc/", self._proc), ("/sys/", self._sys)):
            if f"{path}/".startswith(kind):
                return top + path
        if is_followed:
            return self._root + resolve_below(self._root, path)
        folder, _, name = path.rpartition("/")
        return f"{self._root}{resolve_below(self._root, folder)}/{name}"

    def _locate(self, program: str) -> ToolCommand:
        """Return the command for one of the host's tools. Raises OSError if the tool cannot work here.

        A tool that may not open its device would fail as it does on a faulty host, so it is not run.
        """
        if program == NVIDIA_SMI:
            if (launch := driver_roots.nvidia_smi_in((*DRIVER_ROOTS, "/"), self._root)) is None:
                raise FileNotFoundError(errno.ENOENT, "not installed")
            self._require_device("/dev/nvidiactl")
            return launch
        paths = [program] if "/" in program else [f"{folder}/{program}" for folder in PROGRAM_FOLDERS]
        if (path := next((path for path in paths if os.path.isfile(self._place(path))), None)) is None:
            raise FileNotFoundError(errno.ENOENT, "not installed")
        if not self._has_network and program not in _NEED_NO_NETWORK:
            raise OSError(0, NO_NETWORK)
        if os.geteuid():
            raise PermissionError(errno.EPERM, "")
        self._require_device("/dev/kmsg")
        # The host's other tools need its libraries, interpreters and sockets.
        return ToolCommand(
            (*driver_roots.locate("chroot").argv, self._root or "/", path), {"PATH": ":".join(PROGRAM_FOLDERS)}
        )

    def _require_device(self, node: str) -> None:
        try:
            os.close(os.open(self._root + node, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno == errno.EPERM:
                raise OSError(0, _NOT_PRIVILEGED) from None

    def _shares_processes(self) -> bool:
        try:
            if not self._proc:
                is_first = os.readlink("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE
                return is_first or os.path.samefile("/proc/1/root", self._root or "/")
            with open(f"{self._proc}/proc/self/status", encoding="utf-8", errors="replace") as stream:
                # Our number in each pid namespace, from the host's down.
                return not re.search(r"(?m)^NSpid:\s+\d+[ \t]+\d", stream.read())
        except OSError:
            return False

    def _shares_network(self) -> bool:
        if self._proc or self._has_processes:
            try:
                return os.readlink(f"{self._proc}/proc/1/ns/net") == os.readlink(f"{self._proc}/proc/self/ns/net")
            except OSError:  # Only root may look at the first process.
                pass
        if self._sys:
            return _interfaces(self._sys) == _interfaces("")
        return bool(glob.glob("/sys/class/net/*/device"))


def _checked(folder: str) -> str:
    top = os.path.realpath(folder)
    if not folder or not os.path.isdir(top):
        raise InputError(f"--host-root: there is no folder {folder}. Mount the host's / there")
    if not any(os.path.isdir(f"{top}/{name}") for name in ("etc", "proc", "run", "sys", "usr")):
        raise InputError(f"--host-root: {folder} is not a host's root. Mount the host's / there")
    return top.rstrip("/")


def _has_entries(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False


def _interfaces(top: str) -> set[str]:
    return set(glob.glob("*", root_dir=f"{top}/sys/class/net"))
