"""Runs the job for the search, saves each run, and replays the runs of a search that is resumed."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from hostcheck.bisect.folder import SearchFolder, Trial
from hostcheck.bisect.options import JobChange, change_of, title_of
from hostcheck.bisect.request import environment_for, fill_in
from hostcheck.bisect.run_log import bandwidth_in, metric_in, read_log, undelivered
from hostcheck.bisect.search import Options, Outcome, Purpose, Run, Stopped
from hostcheck.bisect.supervisor import run_command
from hostcheck.collectors.errors import InputError

_PROBE_OUTCOMES: dict[str, Outcome] = {"ok": "ok", "wrong": "wrong", "failed": "failed", "hung": "timeout"}


class Trials:
    """The runs of one search. `on_start` is given each new run's number and title, and `on_end` its result."""

    def __init__(
        self,
        folder: SearchFolder,
        most_runs: int,
        on_start: Callable[[int, str], None],
        on_end: Callable[[Trial], None],
    ) -> None:
        self._folder, self._most_runs = folder, most_runs
        self._on_start, self._on_end = on_start, on_end
        self._saved = list(folder.trials)
        self.was_interrupted = False

    def run(self, options: Options, purpose: Purpose) -> Run:
        """Return how the job ends with these options. Raises Stopped at the limit on runs, or on Ctrl-C."""
        change = change_of(options, self._folder.clues.nics if self._folder.clues else ())
        trial = next((trial for trial in self._saved if (trial.change, trial.purpose) == (change, purpose)), None)
        if trial:
            self._saved.remove(trial)
        elif len(self._folder.trials) >= self._most_runs:
            raise Stopped
        else:
            try:
                trial = self._run_anew(options, change, purpose)
            except KeyboardInterrupt:
                self.was_interrupted = True
                raise Stopped from None
        return Run(trial.outcome, trial.score)

    def _run_anew(self, options: Options, change: JobChange, purpose: Purpose) -> Trial:
        request, number = self._folder.request, len(self._folder.trials) + 1
        name, title = f"run-{number:03}.log", title_of(options, request.hosts)
        path = self._folder.file(name)
        argv = fill_in(request.command or probe_command(request.hosts, f"{path}.json"), request, change, os.environ)
        self._on_start(number, title)
        start = time.monotonic()
        with open(path, "wb") as stream:
            status = run_command(argv, environment_for(request, change, os.environ), stream, request.timeout)
        seconds, log = time.monotonic() - start, read_log(path)

        outcome: Outcome = "timeout" if status is None else "failed" if status else "ok"
        score = metric_in(path, request.metric) if request.metric else bandwidth_in(log)
        if any(run.wrong for run in log.runs):
            outcome = "wrong"
        if not request.command and status is not None:
            result = _probe_result(path, is_first=number == 1)
            outcome = _PROBE_OUTCOMES[result.get("result", "failed")]
            if request.metric == "":
                score = result.get("busbw")
        if request.metric is not None and score is None and outcome == "ok" and not options:
            raise InputError(f"the job worked, but --metric finds no number in its output: see {path}")
        warning = undelivered(log, options, change)
        trial = Trial(number, purpose, title, change, outcome, status, round(seconds, 2), score, name, warning)
        self._folder.trials.append(trial)
        self._folder.save()
        self._on_end(trial)
        return trial


def probe_command(hosts: Sequence[str], report: str) -> list[str]:
    """Return the command that is run when the user gives none. It prints NCCL's log, and saves its report."""
    where = ["--hosts", "{hosts}"] if hosts else []
    saving = ["--nccl-log", "-", "--format", "json", "--output", report]
    return [sys.executable, "-m", "hostcheck", "probe", "--nccl", *where, *saving]


def _probe_result(log: str, is_first: bool) -> dict[str, Any]:
    """Return the all-reduce's result from the probe's report.

    The exit status cannot tell, because it also counts findings.
    """
    try:
        with open(f"{log}.json", "rb") as stream:
            return dict(json.load(stream)["probe"]["nccl"])
    except FileNotFoundError:
        if not is_first:
            return {}
    with open(log, errors="replace") as text:
        raise InputError(f"with no command, bisect runs `probe --nccl`, which said: {text.read(500).strip()}")
