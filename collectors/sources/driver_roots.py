"""Finds a vendor's tool and says how to start it. On Kubernetes, NVIDIA's driver is in a folder of its own."""

import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hostcheck.collectors.sources.base import follow_links

DRIVER_ROOTS = ("/run/nvidia/driver", "/home/kubernetes/bin/nvidia")  # the GPU Operator's, and GKE's
NVIDIA_SMI = "nvidia-smi"
EXTRA_FOLDERS = ("/usr/sbin", "/sbin", "/opt/rocm/bin")
PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/bin", "/bin", *EXTRA_FOLDERS, "/opt/bin")
_NVML = "libnvidia-ml.so.1"
_LIBRARY_FOLDERS = ("/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/lib64", "/usr/lib")


class ToolCommand(NamedTuple):
    argv: tuple[str, ...]  # the words that replace the program's name
    variables: Mapping[str, str] = {}


def locate(program: str) -> ToolCommand:
    """Return the command that starts a program. Raises FileNotFoundError if it is not installed.

    The driver roots are searched first, because another nvidia-smi on the host would belong to another driver.
    """
    if program == NVIDIA_SMI and (launch := nvidia_smi_in(DRIVER_ROOTS)):
        return launch
    path = shutil.which(program, path=":".join((os.environ.get("PATH", os.defpath), *EXTRA_FOLDERS)))
    if path is None:
        raise FileNotFoundError(2, "not installed")
    return ToolCommand((path,))


def nvidia_smi_in(roots: Iterable[str], top: str = "") -> ToolCommand | None:
    """Return the command for the first nvidia-smi in these roots, or None.

    The command preloads that root's NVML, which the loader would not find. `top` is where we see the host's root.
    """
    for root in roots:
        place = _trusted(top, root)
        if place is not None and (program := _first(place, PROGRAM_FOLDERS, NVIDIA_SMI)):
            library = _first(place, _LIBRARY_FOLDERS, _NVML)
            return ToolCommand((program,), {"LD_PRELOAD": library} if library else {})
    return None


def resolve_below(top: str, path: str) -> str:
    """Resolve a path as a process with the root `top` would, so that absolute links stay below it. Raises OSError."""

    def readlink(part: str) -> str | None:
        try:
            return os.readlink(top + part)
        except OSError:
            return None

    return follow_links(path, readlink)


def _first(top: str, folders: Iterable[str], name: str) -> str | None:
    places = (_trusted(top, f"{folder}/{name}") for folder in folders)
    return next((place for place in places if place and os.path.isfile(place)), None)


def _trusted(top: str, path: str) -> str | None:
    """Return a path's real location, or None if another user could have put the file there.

    The check is needed because any host may have an ordinary user called `kubernetes`.
    """

    def readlink(part: str) -> str | None:
        status = os.lstat(top + part)
        is_link = stat.S_ISLNK(status.st_mode)
        # In a sticky folder, as a fresh tmpfs is, nobody can replace another's entry.
        is_sticky_folder = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        is_open = status.st_mode & stat.S_IWOTH and not is_link and not is_sticky_folder
        if status.st_uid not in (0, os.geteuid()) or is_open:
            raise PermissionError
        return os.readlink(top + part) if is_link else None

    try:
        return top + follow_links(path, readlink)
    except OSError:
        return None
