"""Runs one all-reduce with the real NCCL on every GPU of the hosts, through their agents."""

import time
from collections.abc import Callable, Sequence

from hostcheck.collectors.errors import InputError
from hostcheck.probe.agents import Message, ProbedHosts
from hostcheck.probe.measure import Deadline
from hostcheck.rules.views.fabric.probed import NcclRun, RankEnd

_ANSWER_SECONDS = 120
_SECONDS_TO_FOLLOW = 3  # after one rank has failed, so that the others can log what they see of it
_POLL_SECONDS = 0.2


def run_all_reduce(
    hosts: ProbedHosts, names: Sequence[str], seconds: float, show: Callable[[str], None]
) -> tuple[NcclRun, dict[str, str]]:
    """Return the result, and NCCL's log by host. Ranks that have not finished after `seconds` are hung."""
    show("looking for GPUs and NCCL")
    found = hosts.ask({host: {"do": "count_gpus"} for host in names}, _ANSWER_SECONDS)
    if not found:
        raise InputError(f"NCCL cannot run on {names[0]}: {hosts.lost[names[0]]}")
    ranks = sum(answer["gpus"] for answer in found.values())
    starts: dict[str, Message] = {}
    first_rank = 0
    for host, answer in found.items():
        starts[host] = {"do": "start_ranks", "first": first_rank, "ranks": ranks}
        first_rank += answer["gpus"]

    show(f"running an all-reduce on {ranks} GPUs")
    leader = next(iter(starts))
    name = hosts.ask({leader: starts[leader]}, _ANSWER_SECONDS).get(leader, {}).get("id")
    if name:
        hosts.ask({host: start | {"id": name} for host, start in starts.items() if host != leader}, _ANSWER_SECONDS)
        _wait(hosts, list(starts), Deadline(seconds))
    ended = hosts.ask({host: {"do": "end_ranks"} for host in starts}, _ANSWER_SECONDS)

    ends = []
    for host, start in starts.items():
        lost = [{"result": "failed", "why": hosts.lost.get(host)}] * found[host]["gpus"]
        for place, fields in enumerate(ended[host]["ranks"] if host in ended else lost):
            ends.append(RankEnd(host, start["first"] + place, **fields))
    ceilings = [answer["rails_gbps"] for answer in found.values()]
    run = NcclRun(
        ranks=tuple(ends),
        library=found[leader]["library"],
        ceiling=min(ceilings) / 8 if len(found) > 1 and all(ceilings) else None,
        can_fill_rails=all(answer["can_fill_rails"] for answer in found.values()),
    )
    return run, {host: answer["log"] for host, answer in ended.items()}


def _wait(hosts: ProbedHosts, names: Sequence[str], patience: Deadline) -> None:
    while patience.left():
        answers = hosts.ask({host: {"do": "poll_ranks"} for host in names}, _ANSWER_SECONDS)
        if not any(answer["is_running"] for answer in answers.values()):
            return
        if len(answers) < len(names) or any(answer["has_failed"] for answer in answers.values()):
            patience = Deadline(patience.left(_SECONDS_TO_FOLLOW))
        time.sleep(_POLL_SECONDS)
