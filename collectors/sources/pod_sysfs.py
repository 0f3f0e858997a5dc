"""Reads the sysfs that a pod has mounted, which shows the NICs in the pod's network namespace."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from hostcheck.collectors.sources.namespaces import in_network_of
from hostcheck.collectors.sources.trees import read_up_to
from hostcheck.collectors.sources.user_files import file_system_type, list_up_to

_SYSFS = 0x62656572  # from Linux's magic.h
_NOT_SYSFS = "the pod has other files in the place of its sysfs"


class PodSysfs:
    """Reads paths that begin with /sys, below `root`. Methods raise OSError.

    A pod chooses its own mounts, so a file is opened only after checking that it is really in sysfs.
    """

    def __init__(self, root: str, pid: int) -> None:
        self._root, self._pid = root, pid

    def read(self, path: str, limit: int) -> bytes:
        with self._found(path) as handle:
            if not os.fstat(handle).st_mode & stat.S_IROTH:
                raise PermissionError(errno.EACCES, "")

            def fetch() -> bytes:
                return read_up_to(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY), limit)

            # NVIDIA's drivers show a GID only to a reader in its namespace.
            return in_network_of(str(self._pid), fetch) if "/gids/" in path or "/gid_attrs/" in path else fetch()

    def entries(self, path: str, limit: int) -> list[str]:
        with self._found(path) as handle:
            return list_up_to(f"/proc/self/fd/{handle}", limit)

    def readlink(self, path: str) -> str:
        with self._found(path, os.O_NOFOLLOW) as handle:
            return os.readlink("", dir_fd=handle)

    def exists(self, path: str) -> bool:
        with self._found(path):
            return True

    @contextlib.contextmanager
    def _found(self, path: str, flags: int = 0) -> Iterator[int]:
        if not f"{path}/".startswith("/sys/"):
            raise FileNotFoundError(errno.ENOENT, "")
        with contextlib.ExitStack() as stack:
            top = os.open(f"{self._root}/sys", os.O_PATH | os.O_NOFOLLOW)
            stack.callback(os.close, top)
            if file_system_type(top) != _SYSFS:
                raise OSError(0, _NOT_SYSFS)
            handle = os.open(f".{path.removeprefix('/sys')}", os.O_PATH | flags, dir_fd=top)
            stack.callback(os.close, handle)
            if os.fstat(handle).st_dev != os.fstat(top).st_dev:
                raise OSError(0, _NOT_SYSFS)
            yield handle
