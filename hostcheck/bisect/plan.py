"""Decides which changes bisect tries, and in which order."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hostcheck.bisect import options
from hostcheck.bisect.options import FEATURES, P2P_OFF, RDMA_OFF, SHARED_MEMORY_OFF, Cost, Need, Option

_PAIRS_OF_HOSTS = 4


class Clues(NamedTuple):
    """What this host and the log of the failed run say about the job."""

    nics: Sequence[str] = ()  # the RDMA devices that the job uses
    lacks: Sequence[Need] = ()  # what the job is known not to have
    rules: Sequence[str] = ()  # the rules that have findings on this host or in the log
    first_error: str = ""


class OptionGroup(NamedTuple):
    """Options that are tried together. If they help, the search narrows them down."""

    options: tuple[Option, ...]  # the cheapest first
    # A host to leave out instead of a suspect, which tells a bad host from a job that only fails when it is large.
    substitute: Option | None = None
    is_last_resort: bool = False  # it is tried only if nothing else has helped


def make_plan(
    hosts: Sequence[str], variables: Mapping[str, str], libraries: Sequence[str], clues: Clues, *, seeks_speed: bool
) -> list[OptionGroup]:
    """Return the attempts in their order. `variables` are the user's own settings of NCCL."""
    features = [feature for feature in FEATURES if _can_matter(feature, variables, clues)]
    cheap = _cheapest_first([feature for feature in features if feature.cost <= Cost.SOME])
    costly = [feature for feature in features if feature not in cheap and feature != RDMA_OFF]
    own = [options.without_variable(name) for name in sorted(variables)]
    suggested = [feature for feature in features if _is_suggested(feature, clues) and feature != RDMA_OFF]

    plan = _host_attempts(hosts)
    # Removing all variables can break a job that needs one of them, so each is also removed alone.
    plan += [OptionGroup(tuple(own)), *_one_by_one(own), *_one_by_one(suggested)]
    if seeks_speed:  # One change that slows the job would hide the gain of another.
        plan += _one_by_one([feature for feature in features if feature != RDMA_OFF])
    else:
        # These rarely break a job that works, so one run can rule them all out.
        plan += [*_one_by_one(costly[:2]), OptionGroup(cheap), *_one_by_one(costly[2:])]
    if not {"network", "RDMA"} & set(clues.lacks):
        plan += _nic_attempts(clues.nics)
    if RDMA_OFF in features:
        plan += _one_by_one([RDMA_OFF])
    plan += _one_by_one([options.with_library(path) for path in libraries])
    if not seeks_speed:
        broad = [feature for feature in features if feature in (P2P_OFF, SHARED_MEMORY_OFF, RDMA_OFF)]
        plan.append(OptionGroup(_cheapest_first([*own, *cheap, *broad]), is_last_resort=True))
        plan.append(OptionGroup(_cheapest_first(broad), is_last_resort=True))
        plan += [OptionGroup((feature,), is_last_resort=True) for feature in cheap]
    unique: dict[tuple[Option, ...], OptionGroup] = {}
    for attempt in plan:
        if attempt.options:
            unique.setdefault(attempt.options, attempt)
    return list(unique.values())


def _can_matter(feature: Option, variables: Mapping[str, str], clues: Clues) -> bool:
    is_set_already = all(variables.get(name) == value for name, value in feature.variables)
    return not is_set_already and not any(need in clues.lacks for need in feature.needs)


def _is_suggested(feature: Option, clues: Clues) -> bool:
    if feature.words and re.search(feature.words, clues.first_error, re.IGNORECASE):
        return True
    return any(rule in clues.rules for rule in feature.rules)


def _cheapest_first(chosen: Sequence[Option]) -> tuple[Option, ...]:
    return tuple(sorted(chosen, key=lambda option: option.cost))


def _one_by_one(chosen: Sequence[Option]) -> list[OptionGroup]:
    return [OptionGroup((option,)) for option in chosen]


def _host_attempts(hosts: Sequence[str]) -> list[OptionGroup]:
    """Run on a few pairs from different parts of the list. One pair that works is enough to find every bad host."""
    if len(hosts) < 3:
        return []
    attempts = []
    for start in sorted({len(hosts) * part // _PAIRS_OF_HOSTS for part in range(_PAIRS_OF_HOSTS)}):
        pair = (hosts[start], hosts[(start + 1) % len(hosts)])
        others = tuple(options.without_host(host) for host in hosts if host not in pair)
        attempts.append(OptionGroup(others, substitute=options.without_host(pair[0])))
    return attempts


def _nic_attempts(nics: Sequence[str]) -> list[OptionGroup]:
    """Keep only the first half of the NICs, then only the second half, then only the first NIC or the last one."""
    attempts = []
    middle = len(nics) // 2
    for kept in (nics[:middle], nics[middle:], nics[:1], nics[-1:]):
        others = tuple(options.without_nic(nic) for nic in nics if nic not in kept)
        if kept:
            attempts.append(OptionGroup(others, is_last_resort=len(kept) < middle))
    return attempts
