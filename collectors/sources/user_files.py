"""Reads files with another user's permissions.

No link is followed, so none can be swapped between the check and the read.
"""

import contextlib
import errno
import os
import stat
import struct
from collections.abc import Iterator

from hostcheck.collectors.sources.base import User
from hostcheck.collectors.sources.elf import Constant, read_constant
from hostcheck.collectors.sources.trees import read_up_to

_MAX_DEPTH = 64
# From Linux's magic.h. Reading a file in one of these runs the kernel's code, with the reader's powers.
_KERNEL_FILE_SYSTEMS = {
    0x9FA0: "proc",
    0x62656572: "sysfs",
    0x64626720: "debugfs",
    0x74726163: "tracefs",
    0x73636673: "securityfs",
    0x27E0EB: "cgroup",
    0x63677270: "cgroup2",
    0x62656570: "configfs",
    0xDE5E81E4: "efivarfs",
    0x6165676C: "pstore",
    0xCAFE4A11: "bpf",
    0xF97CFF8C: "selinuxfs",
    0x6E736673: "nsfs",
    0x19800202: "mqueue",
    0x6E667364: "nfsd",
    0x67596969: "rpc_pipefs",
}
_ACL_ENTRY = struct.Struct("<HHI")  # kind, permissions and id, as in posix_acl_xattr.h
_ACL_USER, _ACL_OWN_GROUP, _ACL_GROUP = 0x02, 0x04, 0x08


class UserFiles:
    """Reads paths below `root`.

    Methods raise OSError. A file that the user may not reach counts as missing, as it does for NCCL.
    """

    def __init__(self, root: str, user: User) -> None:
        self._root, self._user = root, user
        self._file_systems: dict[int, int] = {}  # their types, by device

    def read(self, path: str, limit: int) -> bytes:
        descriptor = self._opened(path)
        return b"" if descriptor is None else read_up_to(descriptor, limit)

    def constant(self, path: str, constant: Constant) -> str:
        descriptor = self._opened(path)
        return "" if descriptor is None else read_constant(descriptor, constant)

    def _opened(self, path: str) -> int | None:
        """Open a file and return its descriptor. Return None for an empty file, which is not opened."""
        with self._found(path) as handle:
            status = os.fstat(handle)
            self._require(handle, os.R_OK)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(0, "not a regular file")
            return os.open(_reopened(handle), os.O_RDONLY | os.O_NONBLOCK) if status.st_size else None

    def entries(self, path: str, limit: int) -> list[str]:
        with self._found(path, os.O_DIRECTORY) as handle:
            self._require(handle, os.R_OK)
            return list_up_to(_reopened(handle), limit)

    def readlink(self, path: str) -> str:
        with self._found(path) as handle:
            return os.readlink("", dir_fd=handle)

    def exists(self, path: str) -> bool:
        with self._found(path):
            return True

    @contextlib.contextmanager
    def _found(self, path: str, flags: int = 0) -> Iterator[int]:
        """Yield a handle that refers to the file without opening it."""
        names = [name for name in path.split("/") if name]
        if len(names) > _MAX_DEPTH or ".." in names:
            raise OSError(0, "not a plain path")
        handle = os.open(self._root, os.O_PATH | os.O_DIRECTORY)
        try:
            for depth, name in enumerate(names, 1):
                self._require(handle, os.X_OK)
                kind = flags if depth == len(names) else os.O_DIRECTORY
                folder, handle = handle, os.open(name, os.O_PATH | os.O_NOFOLLOW | kind, dir_fd=handle)
                os.close(folder)
            self._refuse_kernel_file(handle)
            yield handle
        finally:
            os.close(handle)

    def _require(self, handle: int, access: int) -> None:
        user = self._user
        if user.reads_everything or _permissions(handle, user) & access:
            return
        if user.has_own_namespace:
            raise OSError(0, "it is not known whether the job may read it")
        raise FileNotFoundError(errno.ENOENT, "")

    def _refuse_kernel_file(self, handle: int) -> None:
        status = os.fstat(handle)
        # Asking a network file system for its type is slow, and a file that takes up room is not the kernel's.
        if status.st_blocks or os.major(status.st_dev):
            return
        if status.st_dev not in self._file_systems:
            self._file_systems[status.st_dev] = file_system_type(handle)
        if self._file_systems[status.st_dev] in _KERNEL_FILE_SYSTEMS:
            raise OSError(0, "the kernel's own files are not read for a job")


def list_up_to(folder: str, limit: int) -> list[str]:
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            names.append(entry.name)
            if len(names) > limit:
                raise OSError(0, "too many entries")
    return names


def _reopened(handle: int) -> str:
    return f"/proc/self/fd/{handle}"


def _permissions(handle: int, user: User) -> int:
    """Return the user's read, write and search bits for a file, by the algorithm in acl(5)."""
    status = os.fstat(handle)
    if status.st_uid == user.uid:
        return status.st_mode >> 6 & 7
    group, others = status.st_mode >> 3 & 7, status.st_mode & 7
    if not (group and (acl := _acl(handle))):
        return group if status.st_gid in user.groups else others
    by_groups = None
    for kind, allowed, number in acl:
        if kind == _ACL_USER and number == user.uid:
            return allowed & group  # with an ACL, the group's bits are its mask
        if kind in (_ACL_OWN_GROUP, _ACL_GROUP) and (number if kind == _ACL_GROUP else status.st_gid) in user.groups:
            by_groups = (by_groups or 0) | allowed & group
    return others if by_groups is None else by_groups


def _acl(handle: int) -> list[tuple[int, int, int]]:
    try:
        return list(_ACL_ENTRY.iter_unpack(os.getxattr(_reopened(handle), "system.posix_acl_access")[4:]))
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP, errno.ENOSYS):
            raise
        return []


def file_system_type(handle: int) -> int:
    import ctypes

    answer = (ctypes.c_ulong * 32)()  # room for a struct statfs, which begins with the type
    if ctypes.CDLL(None, use_errno=True).fstatfs(handle, answer):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(answer[0]) & 0xFFFFFFFF
