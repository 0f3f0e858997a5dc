"""The attempts of a job in a log, each with its errors. A restart begins a new attempt."""

from typing import TYPE_CHECKING, NamedTuple

from hostcheck.collectors.job_log.log import Log
from hostcheck.rules.inputs import view
from hostcheck.rules.views.logs.logged import LoggedJob

if TYPE_CHECKING:
    from hostcheck.rules.views.logs.failure import Failure


class Attempts(NamedTuple):
    """The attempts of a job, in order."""

    all: tuple["Failure", ...]

    @property
    def has_recovered(self) -> bool:
        """Whether the last attempt shows no failure."""
        return not self.all or not (self.all[-1].attempt.has_hung or self.all[-1].first)

    @property
    def has_own_error(self) -> bool:
        """Whether a process failed by itself, which explains why its peers lost their connections."""
        return any(failure.cause and failure.reporter == "job-failed" for failure in self.all)

    def place_of(self, failure: "Failure") -> list[str]:
        """Return a line of evidence that says which attempt this was, if there were several."""
        outcome = ", and the last shows no failure" if self.has_recovered else ""
        number, count = self.all.index(failure) + 1, len(self.all)
        return [f"this was attempt {number} of the {count} in the log{outcome}"] if count > 1 else []


@view
def attempts(log: Log, job: LoggedJob) -> Attempts:
    from hostcheck.rules.views.logs.failure import Failure  # Every command loads this module.

    return Attempts(tuple(Failure(log.attempts[number], log, job) for number in sorted(log.attempts)))
