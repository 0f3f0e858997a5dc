"""The state file: locked, replaced whole, and never a reason for a run to fail."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator

from hostcheck.collectors.sources.locks import take_lock
from hostcheck.files import write_atomically
from hostcheck.state.encoding import NewerFormat, decode, encode
from hostcheck.state.memory import State

_LOCK_PATIENCE = 5.0


def default_folder() -> str:
    if folder := os.environ.get("HOSTCHECK_STATE_DIR"):
        return folder
    if os.geteuid() == 0:
        return "/var/lib/hostcheck"
    # A home folder is often shared by all of a cluster's hosts.
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{home}/hostcheck/{os.uname().nodename}"


class Store:
    """`warn` is told what went wrong."""

    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self.path = f"{folder}/state.json"
        self._warn = warn
        self._may_write = False

    @contextlib.contextmanager
    def locked(self) -> Iterator[State]:
        """The state, which `save` may replace within this block."""
        with contextlib.ExitStack() as stack:
            try:
                os.makedirs(self.folder, exist_ok=True)
                descriptor = os.open(f"{self.folder}/state.lock", os.O_CREAT | os.O_RDWR, 0o600)
                stack.callback(os.close, descriptor)
                self._may_write = take_lock(descriptor, _LOCK_PATIENCE)
                if not self._may_write:
                    self._warn(f"another run holds {self.path}, so this one is not recorded")
            except OSError as error:
                self._warn(f"cannot keep state in {self.folder}: {error.strerror}. HOSTCHECK_STATE_DIR moves it")
            try:
                yield self.load()
            finally:
                self._may_write = False

    def load(self) -> State:
        try:
            with open(self.path, "rb") as stream:
                return decode(json.load(stream))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, NewerFormat) as error:
            self._warn(f"{self.path} is left alone: {getattr(error, 'strerror', error)}")
            self._may_write = False
        except (ValueError, RecursionError):
            if self._may_write:
                with contextlib.suppress(OSError):
                    os.replace(self.path, f"{self.path}.damaged")
            self._warn(f"{self.path} is damaged" + (", and was set aside as state.json.damaged" * self._may_write))
        return State()

    def save(self, state: State) -> bool:
        if not self._may_write:
            return False
        try:
            write_atomically(self.path, json.dumps(encode(state), separators=(",", ":")).encode())
        except OSError as error:
            self._warn(f"cannot write {self.path}: {error.strerror}")
            return False
        return True
