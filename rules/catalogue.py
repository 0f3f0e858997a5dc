"""Declares rules and finds them: each is a module in its family's folder."""

import importlib
import pkgutil
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Literal

from hostcheck.rules.finding import Finding, Scope, Unchecked

FAMILIES = ("placement", "pcie", "gpu", "nccl", "transport", "job", "rdma", "roce", "fabric", "fleet")
Command = Literal["run", "nccl", "nccl --log", "qos", "probe", "probe --hosts", "probe --nccl", "compare", "job"]
Check = Callable[..., Iterator[Finding | Unchecked]]

# `run` starts faster without the modules that have no check for it. These are the starts of their names.
NOT_FOR_RUN = (
    *("fabric.", "fleet.", "gpu.logged_gpudirect", "job.failed", "job.straggler", "nccl.bandwidth_low"),
    *("nccl.benchmark_failed", "nccl.init_failure", "nccl.job_hung", "nccl.logged_", "nccl.mixed_hosts"),
    *("nccl.probe_failed", "rdma.bandwidth_low", "roce.rail_unreachable", "transport.nvlink_cliques"),
)

_declared: dict[str, "Rule"] = {}


class NotApplicable(Exception):
    """Raised by a check that has nothing to judge here."""


class Rule:
    def __init__(self, rule_id: str, first: Check, scope: Scope, explained_by: Sequence[str], is_event: bool) -> None:
        self.id = rule_id
        self.family = first.__module__.split(".")[-2]
        self.scope = scope
        self.explained_by = explained_by
        self.is_event = is_event
        self.checks: list[tuple[Check, Sequence[Command]]] = []
        self._docstring = first.__doc__ or ""

    @property
    def title(self) -> str:
        return self._docstring.partition("\n")[0]

    @property
    def manual(self) -> str:
        return textwrap.dedent(self._docstring.partition("\n")[2]).strip()

    @property
    def commands(self) -> list[Command]:
        return list(dict.fromkeys(command for _, commands in self.checks for command in commands))

    def also(self, *commands: Command) -> Callable[[Check], Check]:
        """Add a check, for these commands or else the first check's. An unknown fact in one does not stop another."""

        def add(check: Check) -> Check:
            self.checks.append((check, commands or self.checks[0][1]))
            return check

        return add


def rule(
    rule_id: str,
    *,
    scope: Scope,
    commands: Sequence[Command] = ("run",),
    explained_by: Sequence[str] = (),
    is_event: bool = False,
) -> Callable[[Check], Rule]:
    """Declare a rule. The function's docstring is its manual page.

    A finding is dropped if a rule in `explained_by` raises an alarm on one of its subjects, or on the whole host.
    The findings of an event rule are held for a while after the event.
    """

    def declare(check: Check) -> Rule:
        declared = _declared[rule_id] = Rule(rule_id, check, scope, explained_by, is_event)
        declared.also(*commands)(check)
        return declared

    return declare


def rules_of(command: Command) -> list[Rule]:
    loaded = _load_for_run() if command == "run" else _load_all()
    return [each for each in loaded.values() if command in each.commands]


def all_rules() -> Mapping[str, Rule]:
    """Return every rule by its id. Looking up a rule of `run` loads nothing more, so use `rules_of` to run one."""
    return _AllRules()


class _AllRules(Mapping[str, Rule]):
    def __getitem__(self, rule_id: str) -> Rule:
        return _load_for_run().get(rule_id) or _load_all()[rule_id]

    def __iter__(self) -> Iterator[str]:
        return iter(_load_all())

    def __len__(self) -> int:
        return len(_load_all())


@cache
def _load_for_run() -> dict[str, Rule]:
    for module in _modules():
        if not module.startswith(NOT_FOR_RUN):
            importlib.import_module(f"hostcheck.rules.{module}")
    return _in_order()


@cache
def _load_all() -> dict[str, Rule]:
    _load_for_run()  # first, so that a rule's checks have the same order in every command
    for module in _modules():
        importlib.import_module(f"hostcheck.rules.{module}")
    importlib.import_module("hostcheck.rules.signature_findings").add_checks(_declared)
    return _in_order()


def _modules() -> Iterator[str]:
    for family in FAMILIES:
        for module in pkgutil.iter_modules(importlib.import_module(f"hostcheck.rules.{family}").__path__):
            yield f"{family}.{module.name}"


def _in_order() -> dict[str, Rule]:
    return dict(sorted(_declared.items(), key=lambda item: (FAMILIES.index(item[1].family), item[0])))
