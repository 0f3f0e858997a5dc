"""The live host: this machine, or the one whose root a container was given."""

import os
from typing import TYPE_CHECKING

from hostcheck.collectors.sources.base import DEADLINE

if TYPE_CHECKING:
    from hostcheck.collectors.sources.live import LiveSource

HOST_ROOT_VARIABLE = "HOSTCHECK_HOST_ROOT"


def chosen_root(option: str | None) -> str | None:
    return option if option is not None else os.environ.get(HOST_ROOT_VARIABLE) or None


def open_live(host_root: str | None, deadline: float = DEADLINE, lock_folder: str | None = None) -> "LiveSource":
    if host_root is None:
        from hostcheck.collectors.sources.live import LiveSource

        return LiveSource(deadline, lock_folder)
    from hostcheck.collectors.sources.host_root import HostRoot

    return HostRoot(host_root, deadline, lock_folder)
