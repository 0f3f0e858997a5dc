"""Reads and writes the state file under a lock. A problem with the file never makes a run fail."""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from hostcheck.collectors.bugs import tell_of_bug
from hostcheck.collectors.sources.base import Source
from hostcheck.collectors.sources.locks import take_lock
from hostcheck.files import write_atomically, write_despite_full_disk
from hostcheck.state.encoding import NewerFormat, decode, encode
from hostcheck.state.machine import Identity, is_another_machine, read_identity
from hostcheck.state.memory import State
from hostcheck.state.migration import NO_STATE, STANDING

if TYPE_CHECKING:
    from hostcheck.state.archive import Archive

HOST_FOLDER = "/var/lib/hostcheck"
_LOCK_PATIENCE = 5.0
_MOST_TRIALS = 8


def default_folder() -> str:
    if folder := os.environ.get("HOSTCHECK_STATE_DIR"):
        return folder
    if os.geteuid() == 0:
        return HOST_FOLDER
    # A home folder is often shared by all of a cluster's hosts.
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{home}/hostcheck/{os.uname().nodename}"


def own_store(source: Source, warn: Callable[[str], None]) -> "Store":
    return Store(default_folder(), warn, read_identity(source))


def store_of_host(source: Source, warn: Callable[[str], None]) -> "Store":
    """Return the store that the timer and `serve` write. Any user may read it."""
    folder = os.environ.get("HOSTCHECK_STATE_DIR") or (HOST_FOLDER if os.path.isdir(HOST_FOLDER) else default_folder())
    return Store(folder, warn, read_identity(source))


class Store:
    """One state file. `warn` is told what went wrong."""

    def __init__(
        self, folder: str, warn: Callable[[str], None], machine: Identity | None = None, name: str = "state"
    ) -> None:
        self.folder = folder
        self.path = f"{folder}/{name}.json"
        self._archive_path = f"{folder}/{'history' if name == 'state' else name}.db"
        self._standing_path = None if name.startswith("trial-") else f"{folder}/{STANDING}"
        self._machine = machine or {}
        self._warn = warn
        self._may_write = False

    def for_trial(self, settings: object) -> "Store":
        """Return a separate store for manual runs with other settings than the host's.

        It begins as a copy of this one.
        """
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

    def archive(self) -> "Archive":
        """Return the archive of episodes. Only the commands that need it load SQLite."""
        from hostcheck.state.archive import Archive

        return Archive(self._archive_path, self._machine, self._warn)

    def archive_episodes(self, state: State, now: float) -> None:
        """Copy the state's episodes to the archive. Call it inside `locked`. If it fails, the next call catches up."""
        if self._may_write and (episodes := state.faults.episodes_so_far()):
            try:
                self.archive().write(episodes, now)
            except Exception as error:  # The verdict is not written yet.
                tell_of_bug("the archive of episodes", error)

    def change_all(self, change: Callable[[State], State]) -> bool:
        """Apply a change to this state and to those of the trials. Return False if this one could not be written."""
        is_saved = True
        for store in (*self.trials(), self):
            with store.locked() as before:
                is_saved = (after := change(before)) == before or store.save(after)
        return is_saved

    @contextlib.contextmanager
    def locked(self) -> Iterator[State]:
        """Lock the file and yield the state, which `save` may replace within this block."""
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
        """Return the stored state, or an empty one if there is none that this machine can use."""
        try:
            fields: Any = NO_STATE
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(self.path, "rb") as stream:
                fields = json.load(stream)
            state, writer = self._decode(fields), fields.get("machine")
            return State() if isinstance(writer, dict) and is_another_machine(writer, self._machine) else state
        except (OSError, NewerFormat) as error:
            self._warn(f"{self.path} is left alone: {getattr(error, 'strerror', error)}")
            self._may_write = False
        except (ValueError, RecursionError):
            if self._may_write:
                with contextlib.suppress(OSError):
                    os.replace(self.path, f"{self.path}.damaged")
            set_aside = f", and was set aside as {os.path.basename(self.path)}.damaged" if self._may_write else ""
            self._warn(f"{self.path} is damaged{set_aside}")
        return State()

    def _decode(self, fields: Any) -> State:
        """Decode the state, with format 1's standing.json if there is one. Damage to that file loses only that file."""
        state = decode(fields)
        if self._standing_path and os.path.exists(self._standing_path):
            try:
                with open(self._standing_path, "rb") as stream:
                    return decode(fields, json.load(stream), os.fstat(stream.fileno()).st_mtime)
            except (OSError, ValueError):
                self._warn(f"{self._standing_path} cannot be read, so every finding is logged as new")
        return state

    def save(self, state: State) -> bool:
        """Write the state inside `locked`. On a full disk, samples and then past episodes make room for a fault."""
        smaller = state._replace(samples={})
        versions = map(self._content, (state, smaller, smaller._replace(faults=state.faults._replace(recent={}))))
        if not self._may_write or not write_despite_full_disk(self.path, versions, self._warn):
            return False
        if self._standing_path:
            with contextlib.suppress(OSError):
                os.unlink(self._standing_path)
        return True

    def _content(self, state: State) -> bytes:
        return json.dumps(encode(state) | {"machine": self._machine}, separators=(",", ":")).encode()
