"""The state file: locked, replaced whole while the disk has room, and never a reason for a run to fail."""

import contextlib
import errno
import json
import os
import zlib
from collections.abc import Callable, Iterator

from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.locks import take_lock
from hostcheck.files import overwrite, write_atomically
from hostcheck.state.encoding import NewerFormat, decode, encode
from hostcheck.state.machine import Identity, is_another_machine, read_identity
from hostcheck.state.memory import State

_LOCK_PATIENCE = 5.0
_MOST_TRIALS = 8


def default_folder() -> str:
    if folder := os.environ.get("HOSTCHECK_STATE_DIR"):
        return folder
    if os.geteuid() == 0:
        return "/var/lib/hostcheck"
    # A home folder is often shared by all of a cluster's hosts.
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{home}/hostcheck/{os.uname().nodename}"


def own_store(source: Source, warn: Callable[[str], None]) -> "Store":
    return Store(default_folder(), warn, read_identity(source))


class Store:
    """`warn` is told what went wrong."""

    def __init__(
        self, folder: str, warn: Callable[[str], None], machine: Identity | None = None, name: str = "state"
    ) -> None:
        self.folder = folder
        self.path = f"{folder}/{name}.json"
        self._machine = machine or {}
        self._warn = warn
        self._may_write = False

    def for_trial(self, settings: object) -> "Store":
        """For manual runs with other settings than the host's. It begins as a copy, and changes nothing here."""
        trial = Store(self.folder, self._warn, self._machine, f"trial-{zlib.crc32(ascii(settings).encode()):08x}")
        if not os.path.exists(trial.path):
            with contextlib.suppress(OSError):
                for old in sorted((each.path for each in self.trials()), key=os.path.getmtime)[: 1 - _MOST_TRIALS]:
                    os.unlink(old)
                with open(self.path, "rb") as stream:
                    write_atomically(trial.path, stream.read())
        return trial

    def trials(self) -> list["Store"]:
        import glob

        files = glob.glob("trial-????????.json", root_dir=self.folder)
        return [Store(self.folder, self._warn, self._machine, file.removesuffix(".json")) for file in files]

    def change_all(self, change: Callable[[State], State]) -> bool:
        """Here and in the trials. False if this state could not be written."""
        is_saved = True
        for store in (*self.trials(), self):
            with store.locked() as before:
                is_saved = (after := change(before)) == before or store.save(after)
        return is_saved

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
                fields = json.load(stream)
            state, writer = decode(fields), fields.get("machine")
            return State() if isinstance(writer, dict) and is_another_machine(writer, self._machine) else state
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, NewerFormat) as error:
            self._warn(f"{self.path} is left alone: {getattr(error, 'strerror', error)}")
            self._may_write = False
        except (ValueError, RecursionError):
            if self._may_write:
                with contextlib.suppress(OSError):
                    os.replace(self.path, f"{self.path}.damaged")
            self._warn(
                f"{self.path} is damaged"
                + (f", and was set aside as {os.path.basename(self.path)}.damaged" * self._may_write)
            )
        return State()

    def save(self, state: State) -> bool:
        if not self._may_write:
            return False
        try:
            write_atomically(self.path, self._text(state).encode())
        except OSError as error:
            self._warn(f"cannot write {self.path}: {error.strerror}")
            return error.errno in (errno.ENOSPC, errno.EDQUOT) and self._save_in_place(state)
        return True

    def _save_in_place(self, state: State) -> bool:
        """On a full disk, a fault must still be remembered. The counters' samples make room for it."""
        with contextlib.suppress(OSError):
            room = os.path.getsize(self.path)
            for text in map(self._text, (state, state._replace(samples={}))):
                if len(text) <= room:
                    return overwrite(self.path, text.ljust(room))
        return False

    def _text(self, state: State) -> str:
        return json.dumps(encode(state) | {"machine": self._machine}, separators=(",", ":"))
