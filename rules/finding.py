"""A finding is the data that a rule gives about one fault. Its sentences are printed, and never parsed."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from hostcheck.collectors.fact import Cause, Fact, Unseen
from hostcheck.rules.steps import Step

Severity = Literal["info", "warning", "critical"]
Scope = Literal["node", "config", "job", "network"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
# The topic of a job's finding if the reason for it was found on the same host.
LOCAL_REASON = "local-reason"
SubjectType = Literal["device", "host", "job", "rank", "process", "topic", "known-bug"]
_TYPE_BY_PREFIX: dict[str, SubjectType] = {"pid": "process", "slurm": "job", "pod": "job", "rank": "rank"}
UNKNOWN_KIND = "unknown"  # the kind of a finding that was stored in format 1, which had no kinds


class Ref(NamedTuple):
    """One typed subject of a finding.

    A topic is the setting or fact that the finding is about. Silences match it, but `Finding.subjects` omits it.
    """

    type: SubjectType
    name: str
    affected: bool = False  # True if it only suffers from the fault, which is elsewhere


def refs_named(names: Iterable[str], default: SubjectType = "device") -> tuple[Ref, ...]:
    """Type each name by its prefix, as in `pid:7` or `rank:3`. A name with no such prefix gets the default type."""
    refs = []
    for name in names:
        prefix, colon, _ = name.partition(":")
        refs.append(Ref(_TYPE_BY_PREFIX.get(prefix, default) if colon else default, name))
    return tuple(refs)


class Subject(Protocol):
    """A thing that a finding is about. `str()` gives its name for people.

    Its ids are typed by `refs_named`, unless it states their types in an attribute `refs`.
    """

    @property
    def ids(self) -> tuple[str, ...]:
        """The names that a report's `subjects` has for it."""


class Named(NamedTuple):
    """A subject that has no view of its own."""

    label: str
    ids: tuple[str, ...] = ()
    type: SubjectType = "device"  # of the ids that have no prefix

    @property
    def refs(self) -> tuple[Ref, ...]:
        return refs_named(self.ids, self.type)

    def __str__(self) -> str:
        return self.label


HOST = Named("")


class Finding(NamedTuple):
    """One fault, or one note. `finding_json` writes and reads it."""

    severity: Severity
    label: str  # the subject's name for people
    what: str  # what is wrong. It does not name the subject, so that equal findings can be folded
    refs: tuple[Ref, ...]
    evidence: tuple[str, ...]
    advice: str
    commands: tuple[str, ...] = ()
    scope: Scope | None = None  # the engine fills in the rule's
    rule: str = ""
    kind: str = ""  # which of its rule's faults this is. It is part of the id, so it holds no figure that varies
    peak: float | None = None  # how bad the fault is, in the rule's own unit: larger is worse
    first_seen: float | None = None  # Unix time, on a held finding
    last_seen: float | None = None  # set only once the event is over
    # Unattended, it is an alarm only once a check that is this many seconds later has found it too.
    confirm_after: float | None = None
    # Where equal findings were merged into this one, these are their labels and their ids.
    merged_labels: tuple[str, ...] = ()
    merged_ids: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()  # for `hostcheck fix`; with none, the advice is one manual step

    @property
    def id(self) -> str:
        """`rule/kind@subjects`, which stays the same in every run while the fault stands.

        What is only affected is left out. So are a job's processes, which come and go: the job's name stands
        for them, or its first process if it has no name.
        """
        if self.merged_ids:
            return self.merged_ids[0]
        names = sorted(ref.name for ref in self.refs if not ref.affected and ref.type != "process")
        if not self.at_fault("job", "rank"):
            names += self.at_fault("process")[:1]
        fault = f"{self.rule}/{self.kind}" if self.kind else self.rule
        return f"{fault}@{','.join(names)}" if names else fault

    @property
    def ids(self) -> tuple[str, ...]:
        """The ids of all the faults that this finding reports: more than one if it was merged."""
        return self.merged_ids or (self.id,)

    def is_same_fault(self, other: "Finding") -> bool:
        """True if two findings, from any two runs, report the same fault."""
        if UNKNOWN_KIND in (self.kind, other.kind):
            return self.rule == other.rule and set(self.subjects) == set(other.subjects)
        return not set(self.ids).isdisjoint(other.ids)

    @property
    def subjects(self) -> tuple[str, ...]:
        """The names of everything that is at fault or affected."""
        return tuple(dict.fromkeys(ref.name for ref in self.refs if ref.type != "topic"))

    def named(self, *types: SubjectType) -> tuple[str, ...]:
        """Return the names of the subjects of these types, whether they are at fault or affected."""
        return tuple(ref.name for ref in self.refs if ref.type in types)

    def at_fault(self, *types: SubjectType) -> tuple[str, ...]:
        """Return the names of the subjects of these types, without those that are only affected."""
        return tuple(ref.name for ref in self.refs if ref.type in types and not ref.affected)

    def with_refs(self, more: Iterable[Ref]) -> "Finding":
        """Return the finding with more subjects. One that is both at fault and affected is at fault."""
        refs: dict[tuple[str, str], Ref] = {}
        for ref in (*self.refs, *more):
            if ref[:2] not in refs or not ref.affected:
                refs[ref[:2]] = ref
        return self._replace(refs=tuple(refs.values()))

    @property
    def weight(self) -> tuple[int, float]:
        """Of two findings about one fault, the worse one has the greater weight."""
        return SEVERITIES.index(self.severity), self.peak or 0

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


class Quote(str):
    """A line of evidence that quotes a setting, whose name is its `topic`."""

    topic: str


class Unchecked(NamedTuple):
    """Yielded by a rule, or in place of a subject, to say that something could not be judged."""

    subjects: tuple[str, ...]
    origin: str
    why: str
    cause: Cause | None = None  # for code, which does not read `why`


class BlindSpot(NamedTuple):
    """Something that must have been seen for a host to be called OK."""

    what: str
    remedy: str  # what to run or paste to see it


def unchecked(subject: Subject, cause: Fact[object] | Unseen) -> Unchecked:
    """Say that a subject could not be judged, because a fact is not known."""
    fact = cause.fact if isinstance(cause, Unseen) else cause
    return Unchecked(subject.ids, fact.origin, fact.why, fact.cause)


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
        kind: str = "",
        topics: Iterable[str] = (),
        peak: float | None = None,
    ) -> Finding:
        """Make a finding. A rule that can find different faults on one subject gives each a `kind` or a topic.

        In `commands`, strings are printed, and steps are printed and added to the fix plan. `steps` are only added.
        Evidence that has an attribute `topic`, as a setting has, adds that topic, but does not change the id.
        """
        commands = list(commands)
        shown = tuple(filter(None, (item if isinstance(item, str) else item.command for item in commands)))
        planned = (*steps, *(item for item in commands if isinstance(item, Step)))
        refs = [*refs_of(subject), *(Ref("topic", topic) for topic in topics)]
        for other in affects:
            refs += [ref._replace(affected=True) for ref in refs_of(other)]
        evidence = list(evidence)
        refs += [Ref("topic", topic, affected=True) for item in evidence if (topic := getattr(item, "topic", None))]
        lines = tuple(dict.fromkeys(map(str, evidence)))
        finding = Finding(self.severity, str(subject), what, (), lines, fix, shown, scope, kind=kind, peak=peak)
        return finding._replace(steps=planned).with_refs(refs)


def refs_of(subject: Subject) -> tuple[Ref, ...]:
    """Return a subject's ids with their types."""
    return getattr(subject, "refs", None) or refs_named(subject.ids)


info, warning, critical = map(_Maker, SEVERITIES)


def shell(*argv: object) -> str:
    """A command that is safe to paste, whatever the host put in its arguments."""
    return shlex.join(map(str, argv))
