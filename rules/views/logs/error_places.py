"""Works out the rank and the host of an error whose line does not state them."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from hostcheck.collectors.job_log.log import Attempt, Error, Exit, Log, Writer
from hostcheck.rules.views.logs.error_roles import is_oom_kill, role_of
from hostcheck.rules.views.logs.logged import LoggedHost
from hostcheck.rules.views.logs.placement import logged_launch, ranks_by_file

T = TypeVar("T")


class ErrorPlaces:
    """Places the errors of one attempt by torchrun's summary, NCCL's lines, labels and the files' names."""

    def __init__(self, attempt: Attempt, log: Log, hosts: Sequence[LoggedHost]) -> None:
        self._hosts_by_rank = logged_launch(attempt, hosts).hosts_by_rank
        self._ranks_by_file = ranks_by_file(log.files)
        self._by_local_rank: dict[object, int | None] = {}  # answers so far, since each takes a pass over the summary
        self._exits: dict[str, dict[int, Exit]] = {}
        for rank, ended in attempt.exits.items():
            self._exits.setdefault(ended.line.file, {})[rank] = ended
        size = max((size for processes in log.processes.values() for size, _ in processes.values()), default=0)
        self._processes = {}
        for file, processes in log.processes.items():
            self._processes[file] = {process: rank for process, (ranks, rank) in processes.items() if ranks == size}
        writers = [writer for _, writer in attempt.errors]
        self._tasks_are_ranks = _tasks_are_ranks(attempt, writers)
        self._hosts_by_task: dict[int | None, str] = {
            writer.task: writer.host for writer in writers if writer.host and writer.task is not None
        }
        self._unlabelled_victims: set[str] = set()  # their files
        self._explained: set[int] = set()  # ranks that printed an error under their own label
        self._failed: dict[str, set[int]] = {}  # by file, ranks that exited by themselves
        for (file, _), errors in attempt.errors.items():
            self._add_writer(file, [error for error in errors if error.is_final or not error.is_survived])
        for file, exits in self._exits.items():
            self._failed[file] = {rank for rank, ended in exits.items() if ended.code > 0 or ended.code == -6}

    def _add_writer(self, file: str, errors: list[Error]) -> None:
        for error in errors:
            rank, role = self._stated_rank(error), role_of(error)
            if error.kind == "exit":
                if rank is not None and role == "exit":
                    self._failed.setdefault(file, set()).add(rank)
            elif rank is not None and role != "report":
                self._explained.add(rank)
            elif role in ("victim", "nccl"):
                self._unlabelled_victims.add(file)

    def rank_of(self, error: Error) -> int | None:
        """Return the error's rank in the job, if the log shows it."""
        rank, file = self._stated_rank(error), error.line.file
        if rank is not None or role_of(error) in ("stop", "report") or is_oom_kill(error):
            return rank
        # A traceback with no label is that of the only rank which failed with no other explanation.
        if error.kind != "exit" and file not in self._unlabelled_victims:
            rank = _only(self._failed.get(file, set()) - self._explained)
        if rank is None and file not in self._exits:
            rank = _only(self._processes.get(file, {}).values())
        return self._ranks_by_file.get(file) if rank is None and file not in self._exits else rank

    def _stated_rank(self, error: Error) -> int | None:
        writer, file = error.writer, error.line.file
        if writer.rank is not None:
            return writer.rank
        in_path = re.search(r"\battempt_\d+/(\d{1,4})/[^/]+$", file)  # as torchrun's --log-dir has it
        local_rank = int(in_path[1]) if in_path else writer.local_rank
        exits = self._exits.get(file, {})
        if local_rank is not None and exits:
            host = writer.host or self._hosts_by_task.get(writer.task)
            if (key := (file, host, local_rank, error.code)) not in self._by_local_rank:
                self._by_local_rank[key] = _rank_in_summary(exits, *key[1:])
            return self._by_local_rank[key]
        if writer.pid:
            processes = self._processes.get(file, {})
            return _only(
                rank
                for (host, pid), rank in processes.items()
                if pid == writer.pid and _short(writer.host or host) == _short(host)
            )
        return writer.task if self._tasks_are_ranks else None

    def host_of(self, error: Error, rank: int | None) -> str | None:
        """Return the host on which the error happened, if the log shows it."""
        if rank in self._hosts_by_rank:
            return self._hosts_by_rank[rank]
        writer, file = error.writer, error.line.file
        if writer.host or writer.task is not None:
            return writer.host or self._hosts_by_task.get(writer.task)
        if rank is not None:  # The file may have the output of several hosts, and the summary of only one.
            return None
        summarised = [ended.host for ended in self._exits.get(file, {}).values()]
        return _only(map(_short, [*summarised, *(host for host, _ in self._processes.get(file, {}))])) or None


def _rank_in_summary(exits: dict[int, Exit], host: str | None, local_rank: int, code: int | None) -> int | None:
    """Work out a rank from torchrun's summary. A host's ranks are consecutive, so any entry gives its first rank."""
    near = {rank: ended for rank, ended in exits.items() if not host or _short(ended.host) == _short(host)}
    first = _only(rank - ended.local_rank for rank, ended in near.items())
    if first is not None:
        return first + local_rank
    return _only(rank for rank, ended in near.items() if (ended.local_rank, ended.code) == (local_rank, code))


def _short(host: str) -> str:
    return host if host[:1].isdecimal() else host.partition(".")[0]


def _only(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _tasks_are_ranks(attempt: Attempt, writers: Sequence[Writer]) -> bool:
    """Return False if the log shows that a task of srun or mpirun is a launcher, which has several ranks."""
    waiters: dict[object, set[int]] = {}
    for timeout in attempt.timeouts.values():
        waiters.setdefault((timeout.group, timeout.sequence), set()).add(timeout.group_rank)
    tasks = [writer.task for writer in writers if writer.task is not None]
    if attempt.exits or (tasks and max(map(len, waiters.values()), default=0) > max(tasks) + 1):
        return False
    return all(
        writer.local_rank is None and (writer.task is None or writer.rank in (None, writer.task)) for writer in writers
    )
