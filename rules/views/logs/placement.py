"""Works out from a log which host each rank ran on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from hostcheck.collectors.job_log.log import Attempt, Exit
from hostcheck.collectors.names import fold
from hostcheck.rules.finding import Named
from hostcheck.rules.units import ranks_in_words
from hostcheck.rules.views.job.model import Launch, Rank
from hostcheck.rules.views.logs.logged import LoggedHost

_MOST_RANKS_OF_A_HOST = 64
_RANK_IN_NAME = r"(?<![a-zA-Z])(?<!local.)(?<!node.)rank[._-]?(\d{1,7})"


def logged_launch(attempt: Attempt, hosts: Sequence[LoggedHost]) -> Launch:
    """Return the ranks that one attempt of a job shows, each with its host where the log has it.

    torchrun's summary is trusted first, then NCCL's lines, then the labels that a launcher put before the lines.
    """
    shown = shown_ranks(attempt)
    by_nccl, size = placed_by_nccl(hosts, max(shown, default=0))
    placed = _labelled(attempt.labels) | by_nccl
    names = {host.name for host in hosts}
    for rank, host in _launched_on(attempt.exits).items():
        short = host.partition(".")[0]  # as NCCL writes it
        if host:
            placed[rank] = short if short in names else host
    return Launch(None, size, tuple(Rank(number, placed.get(number)) for number in sorted(shown | placed.keys())))


def shown_ranks(attempt: Attempt) -> set[int]:
    """Return the ranks that PyTorch or torchrun mention in an attempt."""
    ranks = {rank for rank, _ in (*attempt.timeouts, *attempt.progress)} | attempt.stuck.keys()
    ranks |= {sign.rank for sign in attempt.signs if sign.kind != "damaged"}
    ranks |= {writer.rank for _, writer in attempt.errors}
    return {rank for rank in ranks if rank is not None} | attempt.exits.keys()


def ranks_by_file(files: Iterable[str]) -> dict[str, int]:
    """Return the ranks in files' names, such as rank3.log or mpirun's rank.3/stderr. One name alone proves nothing."""
    ranks = {}
    for file in files:
        if found := re.findall(_RANK_IN_NAME, "/".join(file.split("/")[-2:])):
            ranks[file] = int(found[-1])
    return ranks if len(set(ranks.values())) > 1 else {}


def ranks_as_subject(ranks: Sequence[int], hosts: Iterable[str | None]) -> Named:
    """Return the subject of a finding about these ranks and their hosts. Either may be empty."""
    names = list(dict.fromkeys(filter(None, hosts)))
    label = " on ".join(filter(None, [ranks_in_words(ranks) if ranks else "", fold(names)]))
    return Named(label, (*(f"rank:{rank}" for rank in ranks), *names), "host")


def placed_by_nccl(hosts: Sequence[LoggedHost], highest_rank: int) -> tuple[dict[int, str], int | None]:
    """Return each rank's host and the job's size, if NCCL's largest communicator can be that of all ranks."""
    size = max((size for host in hosts for size in host.ranks), default=0)
    claims = [(rank, host.name) for host in hosts if host.is_named for rank in host.ranks.get(size, ())]
    if size <= highest_rank:
        return {}, None
    # A rank on two hosts is one of several groups of that size, or has moved with a restart.
    return (dict(claims), size) if len(dict(claims)) == len(claims) else ({}, None)


def _launched_on(exits: Mapping[int, Exit]) -> dict[int, str]:
    """Place ranks by torchrun's summary. A host's ranks are consecutive, so an entry also places the lower ones."""
    hosts: dict[int, str] = {}
    for rank, ended in exits.items():
        if ended.local_rank < _MOST_RANKS_OF_A_HOST:
            hosts.update(dict.fromkeys(range(rank - ended.local_rank, rank), ended.host))
    return hosts | {rank: ended.host for rank, ended in exits.items()}


def _labelled(labels: Mapping[int, str]) -> dict[int, str]:
    """Place ranks by the launcher's labels, which are host names if each one has consecutive ranks."""
    rows = [(label, list(ranks)) for label, ranks in groupby(sorted(labels), labels.__getitem__)]
    if not 1 < len(rows) == len(set(labels.values())) < len(labels):
        return {}
    return {rank: label for label, ranks in rows for rank in range(ranks[0], ranks[-1] + 1)[:_MOST_RANKS_OF_A_HOST]}
