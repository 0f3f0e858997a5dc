"""The search for a cure: reproduce the fault, try changes, narrow them down, and confirm the answer.

The search depends on nothing but the outcomes of its runs, so replaying saved runs resumes it.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from hostcheck.bisect.options import Option
from hostcheck.bisect.plan import OptionGroup

Options = tuple[Option, ...]
Outcome = Literal["ok", "failed", "timeout", "wrong"]
Purpose = Literal["reproduce", "search", "confirm"]
Result = Literal["cured", "no-cure", "not-reproduced", "unstable"]

ORIGINAL: Options = ()
_RUNS_TO_REPRODUCE = 5
_RUNS_TO_MEASURE_FLAKINESS, _FEWEST_FAILURES = 10, 3
_CHANCE_OF_A_LUCKY_LEAD = 0.05
# The first lead is confirmed at this level, and each later one at half the level before. The sum stays below 1%.
_FIRST_LEVEL = 0.005
_MOST_PAIRS, _MOST_QUIET_PAIRS = 25, 8
_LEAST_GAIN, _LEAST_GAIN_IN_DEVIATIONS = 0.05, 4


class Run(NamedTuple):
    """How one run of the job ended."""

    outcome: Outcome
    score: float | None = None  # higher is better


class SearchResult(NamedTuple):
    """What a search has found."""

    result: Result
    cure: Options = ()
    lead: Options = ()  # a change that helped, but that the search could not confirm
    is_complete: bool = True  # False if the search stopped before its end
    ruled_out: tuple[Options, ...] = ()
    most_hosts_that_work: int | None = None  # set if the number of hosts decides, and not one of them
    usual_score: float | None = None  # set if the search was for speed
    cured_score: float | None = None


class Stopped(Exception):
    """No more runs may be started."""


class Search:
    """One search. `run_job` runs the job with a change, and `make_plan` is told whether the search is for speed."""

    def __init__(
        self,
        run_job: Callable[[Options, Purpose], Run],
        make_plan: Callable[[bool], Sequence[OptionGroup]],
        hosts: int = 0,
    ) -> None:
        self._run_job, self._make_plan, self._hosts = run_job, make_plan, hosts
        self._runs: dict[frozenset[Option], list[Run]] = {}
        self._plan: Sequence[OptionGroup] = ()
        self._least_good_score: float | None = None
        self._repeats = 1
        self._lead: Options = ()
        self._most_hosts_that_work: int | None = None

    def answer(self) -> SearchResult:
        """Run the search to its end, or until `run_job` raises Stopped."""
        try:
            return self._answer(self._search())
        except Stopped:
            has_fault = self._least_good_score is not None or self._bad_runs(ORIGINAL)
            return self._answer(self._without_cure() if has_fault else "not-reproduced")._replace(is_complete=False)

    def _search(self) -> Result:
        if early := self._reproduce():
            return early
        self._plan = self._make_plan(self._least_good_score is not None)
        level = _FIRST_LEVEL
        while True:
            self._repeats = self._repeats_needed()
            self._lead = self._find_lead()
            if not self._lead:
                return self._without_cure()
            if self._is_confirmed(self._lead, level):
                return "cured"
            if not self._bad_runs(self._lead):  # The original has stopped failing, so nothing can be proven.
                return "unstable"
            self._lead, level = (), level / 2

    def _reproduce(self) -> Result | None:
        """Run the original job. Return the result if there is nothing to search for."""
        originals = self._runs_of(ORIGINAL)
        while len(originals) < _RUNS_TO_REPRODUCE:
            self._run(ORIGINAL, "reproduce")
            if self._bad_runs(ORIGINAL) == len(originals) == 2:
                return None
        if self._bad_runs(ORIGINAL):
            while len(originals) < _RUNS_TO_MEASURE_FLAKINESS:
                self._run(ORIGINAL, "reproduce")
            return "unstable" if self._bad_runs(ORIGINAL) < _FEWEST_FAILURES else None
        scores = [run.score for run in originals if run.score is not None]
        if len(scores) < len(originals):
            return "not-reproduced"
        usual, noise = statistics.mean(scores), statistics.stdev(scores)
        self._least_good_score = usual + max(_LEAST_GAIN * abs(usual), _LEAST_GAIN_IN_DEVIATIONS * noise)
        return None

    def _repeats_needed(self) -> int:
        """Return how often a change must work before the search believes it."""
        if not self._is_flaky():
            return 1
        failure_rate = (self._bad_runs(ORIGINAL) + 1) / (len(self._runs_of(ORIGINAL)) + 2)
        return math.ceil(math.log(_CHANCE_OF_A_LUCKY_LEAD) / math.log(1 - failure_rate))

    def _find_lead(self) -> Options:
        """Return the cheapest change that cures the job, or the change that makes it fastest."""
        best: Options = ()
        self._most_hosts_that_work = None
        for attempt in self._plan:
            has_judged_hosts = self._most_hosts_that_work or any(option.host for option in best)
            if (attempt.substitute and has_judged_hosts) or (best and attempt.is_last_resort):
                continue
            options = attempt.options
            if best and self._least_good_score is None:
                options = tuple(option for option in options if option.cost < _cost(best))
            if options and self._works(options):
                narrowest = self._narrow(options, attempt.substitute)
                if narrowest and (not best or self._is_better(narrowest, best)):
                    self._lead = best = narrowest
        return best

    def _is_better(self, options: Options, best: Options) -> bool:
        if self._least_good_score is None:
            return _cost(options) < _cost(best)
        gain = (self._score(options) or 0) - (self._score(best) or 0)
        is_clear = abs(gain) > _LEAST_GAIN * abs(self._score(best) or 0)
        return gain > 0 if is_clear else _cost(options) < _cost(best)

    def _narrow(self, options: Options, substitute: Option | None) -> Options:
        """Return the options that are needed, out of several that work together.

        A binary search finds the shortest start of the list that works. Its last option is needed, and the search
        goes on among the options before it.
        """
        needed: Options = ()
        rest = options
        while rest and not (needed and self._works(needed)):
            shortest, longest = 1, len(rest)
            while shortest < longest:
                middle = (shortest + longest) // 2
                if self._works(needed + rest[:middle]):
                    longest = middle
                else:
                    shortest = middle + 1
            suspect, rest = rest[longest - 1], rest[: longest - 1]
            if substitute and self._works((*needed, *rest, substitute)):
                self._most_hosts_that_work = self._hosts - len(needed) - len(rest) - 1
                return ()
            needed += (suspect,)
        return needed

    def _is_confirmed(self, lead: Options, level: float) -> bool:
        """Alternate new runs of the lead and the original, until luck can no longer explain the difference."""
        failures = quiet_pairs = 0
        for pairs in range(1, _MOST_PAIRS + 1):
            # The order within a pair never repeats regularly, so a job that fails every second time proves nothing.
            for options in (lead, ORIGINAL) if pairs.bit_count() % 2 else (ORIGINAL, lead):
                is_good = self._is_good(self._run(options, "confirm"))
                if options == ORIGINAL:
                    failures += not is_good
                    quiet_pairs = quiet_pairs + 1 if is_good else 0
                elif not is_good:
                    return False
            # Fisher's exact test: the chance that every failure falls on the original if the change does nothing.
            if math.comb(pairs, failures) / math.comb(2 * pairs, failures) <= level:
                return True
            if quiet_pairs >= _MOST_QUIET_PAIRS:
                break
        return False

    def _works(self, options: Options) -> bool:
        while not self._bad_runs(options) and len(self._runs_of(options)) < self._repeats:
            self._run(options, "search")
        return not self._bad_runs(options)

    def _run(self, options: Options, purpose: Purpose) -> Run:
        run = self._run_job(options, purpose)
        self._runs_of(options).append(run)
        return run

    def _runs_of(self, options: Options) -> list[Run]:
        return self._runs.setdefault(frozenset(options), [])

    def _is_good(self, run: Run) -> bool:
        if self._least_good_score is None or run.outcome != "ok":
            return run.outcome == "ok"
        return run.score is not None and run.score > self._least_good_score

    def _bad_runs(self, options: Options) -> int:
        return sum(not self._is_good(run) for run in self._runs_of(options))

    def _score(self, options: Options) -> float | None:
        scores = [run.score for run in self._runs_of(options) if run.score is not None]
        return statistics.median(scores) if scores and self._least_good_score is not None else None

    def _is_flaky(self) -> bool:
        return any(len(set(map(self._is_good, runs))) > 1 for runs in self._runs.values())

    def _without_cure(self) -> Result:
        return "unstable" if self._is_flaky() else "no-cure"

    def _answer(self, result: Result) -> SearchResult:
        cure = self._lead if result == "cured" else ()
        return SearchResult(
            result,
            cure=cure,
            lead=() if cure else self._lead,
            ruled_out=tuple(attempt.options for attempt in self._plan if self._bad_runs(attempt.options)),
            most_hosts_that_work=self._most_hosts_that_work,
            usual_score=self._score(ORIGINAL),
            cured_score=self._score(cure) if cure else None,
        )


def _cost(options: Options) -> int:
    return max(option.cost for option in options)
