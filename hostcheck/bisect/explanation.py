"""The result of a search, joined with the findings that explain it."""

from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.bisect.folder import SearchFolder
from hostcheck.bisect.options import JobChange, change_of
from hostcheck.bisect.search import SearchResult
from hostcheck.rules.finding import Finding


class Explanation(NamedTuple):
    """Everything that bisect reports."""

    answer: SearchResult
    folder: SearchFolder
    cure: JobChange | None
    findings: tuple[Finding, ...]  # of this host and of the failed run's log


def explain(
    answer: SearchResult, folder: SearchFolder, of_host: Sequence[Finding], of_log: Sequence[Finding]
) -> Explanation:
    """Keep the findings that the cure points to. Without a cure, every alarm may matter."""
    if answer.result == "not-reproduced":
        return Explanation(answer, folder, None, ())
    if not answer.cure:
        return Explanation(answer, folder, None, tuple(finding for finding in (*of_log, *of_host) if finding.is_alarm))
    cure = change_of(answer.cure, folder.clues.nics if folder.clues else ())
    rules = {rule for option in answer.cure for rule in option.rules}
    names = {option.nic or option.unset for option in answer.cure}
    related = []
    for finding in (*of_host, *of_log):
        if finding.rule in rules or not names.isdisjoint(finding.named("device", "topic")):
            related.append(finding)
    return Explanation(answer, folder, cure, tuple(related))
