"""An episode is what `hostcheck history` keeps of one alarm: when it stood, its peak, and the jobs that ran."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hostcheck.rules.finding import SEVERITIES, Finding, Severity

KEPT_SECONDS = 90 * 86400
MOST_JOBS = 200  # of one episode
_MOST_SUBJECTS, _MOST_EVIDENCE, _LONGEST_LINE = 64, 4, 400


class Episode(NamedTuple):
    """`severity`, `summary`, `evidence` and `peak` are those of its worst check. Times are Unix time."""

    id: str  # of its finding
    rule: str
    severity: Severity
    scope: str
    subjects: tuple[str, ...]
    summary: str
    evidence: tuple[str, ...]
    peak: float | None
    start: float
    end: float | None = None  # None while it is open
    occurrences: int = 1  # how many separate measurements found the event. It is 1 for a lasting fault
    jobs: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Tells this episode from every other one of the host."""
        return f"{self.start:.0f} {self.id}"

    @property
    def weight(self) -> tuple[int, float]:
        return SEVERITIES.index(self.severity), self.peak or 0

    def joined(self, other: "Episode") -> "Episode":
        """Return one episode from what the timer and `serve` have each seen of it."""
        worst = max(self, other, key=lambda episode: episode.weight)
        return worst._replace(occurrences=max(self.occurrences, other.occurrences), jobs=self.jobs).with_jobs(
            other.jobs
        )

    def with_peak(self, finding: Finding) -> "Episode":
        """Return the episode with this finding as its peak, if the finding is the worst so far."""
        if finding.weight <= self.weight:
            return self
        return begin_episode(finding, self.start)._replace(id=self.id, occurrences=self.occurrences, jobs=self.jobs)

    def with_jobs(self, jobs: Iterable[str]) -> "Episode":
        """Add jobs. Past the limit, the first and the latest ones stay."""
        known = tuple(dict.fromkeys((*self.jobs, *jobs)))
        if len(known) > MOST_JOBS:
            known = known[: MOST_JOBS // 2] + known[-MOST_JOBS // 2 :]
        return self._replace(jobs=known)

    def ended_at(self, time: float) -> "Episode":
        """Return the episode with an end. The end is never before the start, even if the clock was set back."""
        return self._replace(end=max(round(time), self.start))


def begin_episode(finding: Finding, start: float) -> Episode:
    """Return a new episode. A job chooses some of a finding's text, so its length is limited."""
    return Episode(
        id=finding.id,
        rule=finding.rule,
        severity=finding.severity,
        scope=finding.scope or "node",
        subjects=finding.subjects[:_MOST_SUBJECTS],
        summary=finding.summary[:_LONGEST_LINE],
        evidence=tuple(line[:_LONGEST_LINE] for line in finding.evidence[:_MOST_EVIDENCE]),
        peak=finding.peak,
        start=round(start),
    )


def encode_episode(episode: Episode) -> dict[str, Any]:
    """Return the JSON fields that the state, the archive, snapshots and `hostcheck history` all use."""
    fields = episode._asdict()
    fields["count"] = fields.pop("occurrences")
    return fields


def decode_episode(fields: Mapping[str, Any]) -> Episode:
    """Read what `encode_episode` wrote. Damaged fields raise one of the errors in `BAD_JSON`."""
    return Episode(
        id=str(fields["id"]),
        rule=str(fields["rule"]),
        severity=SEVERITIES[SEVERITIES.index(fields["severity"])],
        scope=str(fields["scope"]),
        subjects=tuple(map(str, fields["subjects"])),
        summary=str(fields["summary"]),
        evidence=tuple(map(str, fields["evidence"])),
        peak=None if fields["peak"] is None else float(fields["peak"]),
        start=round(decode_time(fields["start"])),
        end=None if fields["end"] is None else round(decode_time(fields["end"])),
        occurrences=int(fields["count"]),
        jobs=tuple(map(str, fields["jobs"])),
    )


def decode_time(value: Any) -> float:
    """Return a stored Unix time. Raises ValueError if it cannot be printed as a date."""
    if not 0 <= value < 1e11:
        raise ValueError(f"{value} is not a time")
    return float(value)
