"""Keeps episodes for 90 days in SQLite. No verdict depends on this file."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.state.episodes import KEPT_SECONDS, Episode, decode_episode, encode_episode
from hostcheck.state.machine import Identity, is_another_machine

MOST_BYTES = 8 << 20  # of episodes' JSON
_LOCK_PATIENCE = 1.0
_SCHEMA = """
CREATE TABLE IF NOT EXISTS episodes (key TEXT PRIMARY KEY, ended REAL, scope TEXT, fields TEXT);
CREATE TABLE IF NOT EXISTS machine (identity TEXT);
"""


class Archive:
    """One file of episodes. `warn` is told what went wrong, and nothing is raised."""

    def __init__(self, path: str, machine: Identity, warn: Callable[[str], None]) -> None:
        self._path, self._machine, self._warn = path, machine, warn

    def read(self) -> list[Episode]:
        """Return all the episodes that can be read."""
        episodes = []
        if os.path.exists(self._path):
            try:
                with contextlib.closing(sqlite3.connect(self._path, timeout=_LOCK_PATIENCE)) as database:
                    if not self._is_foreign(database):
                        for (fields,) in database.execute("SELECT fields FROM episodes"):
                            episodes.append(decode_episode(json.loads(fields)))
            except (sqlite3.Error, *BAD_JSON) as error:
                self._warn(f"cannot read {self._path}, so older episodes may be missing: {error}")
        return episodes

    def write(self, episodes: Iterable[Episode], now: float) -> None:
        """Add these episodes, or update them. Each must have an end."""
        rows = [(each.key, each.end, each.scope, json.dumps(encode_episode(each))) for each in episodes]
        try:
            self._write(rows, now)
        except sqlite3.OperationalError as error:  # The disk is full, or another run holds the file.
            self._warn(f"cannot write {self._path}: {error}")
        except (sqlite3.Error, *BAD_JSON):
            self._warn(f"{self._path} is damaged, and was set aside as {os.path.basename(self._path)}.damaged")
            with contextlib.suppress(OSError, sqlite3.Error):
                os.replace(self._path, f"{self._path}.damaged")
                self._write(rows, now)

    def _write(self, rows: list[tuple[str, float | None, str, str]], now: float) -> None:
        with contextlib.closing(sqlite3.connect(self._path, timeout=_LOCK_PATIENCE)) as database, database:
            database.executescript(_SCHEMA)
            if self._is_foreign(database):
                database.execute("DELETE FROM episodes")
            changed = 0
            for row in rows:
                stored = database.execute("SELECT fields FROM episodes WHERE key = ?", row[:1]).fetchone()
                if stored != row[-1:]:
                    database.execute("INSERT OR REPLACE INTO episodes VALUES (?, ?, ?, ?)", row)
                    changed += 1
            if changed:
                database.execute("DELETE FROM machine")
                database.execute("INSERT INTO machine VALUES (?)", [json.dumps(self._machine)])
                _prune(database, now, 2 * changed)

    def _is_foreign(self, database: sqlite3.Connection) -> bool:
        """Return whether the file came with a disk that was cloned from another machine."""
        stored = database.execute("SELECT identity FROM machine").fetchone()
        return stored is not None and is_another_machine(json.loads(stored[0]), self._machine)


def _prune(database: sqlite3.Connection, now: float, most_expired: int) -> None:
    # Only a few expire with each write, so that a clock which is wrong for a while cannot empty the archive.
    expired = "SELECT key FROM episodes WHERE ended < ? ORDER BY ended LIMIT ?"
    database.execute(f"DELETE FROM episodes WHERE key IN ({expired})", [now - KEPT_SECONDS, most_expired])
    # Any user can cause episodes of jobs, so those are the first to make room.
    room = MOST_BYTES
    sizes = database.execute("SELECT key, length(fields) FROM episodes ORDER BY scope = 'job', ended DESC")
    for key, size in sizes.fetchall():
        room -= size
        if room < 0:
            database.execute("DELETE FROM episodes WHERE key = ?", [key])
