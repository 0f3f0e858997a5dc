"""What a rule says."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from hostcheck.collectors.fact import Fact, Unseen
from hostcheck.rules.steps import Step

Severity = Literal["info", "warning", "critical"]
Scope = Literal["node", "config", "job", "network"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
JOB_SUBJECTS = ("pid:", "slurm:", "pod:")  # how the ids of jobs and processes begin


class Subject(Protocol):
    """A thing that a finding is about. `str()` gives its name for people."""

    @property
    def ids(self) -> tuple[str, ...]:
        """How a report's `subjects` name it."""


class Named(NamedTuple):
    """A subject that has no view of its own."""

    label: str
    ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.label


HOST = Named("")


class Finding(NamedTuple):
    severity: Severity
    label: str  # whom it is about
    what: str  # what is wrong. Names no device of its own, so that equal findings can be folded
    subjects: tuple[str, ...]
    evidence: tuple[str, ...]
    advice: str
    commands: tuple[str, ...] = ()
    scope: Scope | None = None  # the engine fills in the rule's
    rule: str = ""
    first_seen: float | None = None  # Unix time, on a held finding
    last_seen: float | None = None  # set only once the event is over
    # Unattended, it is an alarm only once a check that is this many seconds later has found it too.
    confirm_after: float | None = None
    merged_labels: tuple[str, ...] = ()  # those that `label` joins, where equal findings were merged
    steps: tuple[Step, ...] = ()  # for `hostcheck fix`; with none, the advice is a step for hands

    @property
    def key(self) -> str:
        """What stays the same from one run to the next."""
        return " ".join((self.rule, *self.subjects))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.merged_labels or tuple(filter(None, [self.label]))

    @property
    def summary(self) -> str:
        return f"{self.label}: {self.what}" if self.label else self.what

    @property
    def fix(self) -> str:
        return "\n".join(filter(None, (self.advice, *self.commands)))

    @property
    def is_alarm(self) -> bool:
        return self.severity != "info"


class Unchecked(NamedTuple):
    """Yielded by a rule, or in place of a subject, to say that something could not be judged."""

    subjects: tuple[str, ...]
    origin: str
    why: str


class BlindSpot(NamedTuple):
    """Something that must have been seen for a host to be called OK."""

    what: str
    remedy: str  # what to run or paste to see it


def unchecked(subject: Subject, cause: Fact[object] | Unseen) -> Unchecked:
    return Unchecked(subject.ids, cause.origin, cause.why)


class _Maker(NamedTuple):
    severity: Severity

    def __call__(
        self,
        subject: Subject,
        what: str,
        *,
        evidence: Iterable[object],
        fix: str,
        commands: Iterable[str | Step] = (),
        steps: Iterable[Step] = (),
        affects: Sequence[Subject] = (),
        scope: Scope | None = None,
    ) -> Finding:
        """Of `commands`, a text is only shown, and a step is planned too. `steps` are planned, and not shown."""
        commands = list(commands)
        shown = tuple(filter(None, (each if isinstance(each, str) else each.command for each in commands)))
        planned = (*steps, *(each for each in commands if isinstance(each, Step)))
        subjects = dict.fromkeys(name for each in (subject, *affects) for name in each.ids)
        lines = dict.fromkeys(map(str, evidence))
        return Finding(
            self.severity, str(subject), what, tuple(subjects), tuple(lines), fix, shown, scope, steps=planned
        )


info, warning, critical = map(_Maker, SEVERITIES)


def shell(*argv: object) -> str:
    """A command that is safe to paste, whatever the host put in its arguments."""
    return shlex.join(map(str, argv))
