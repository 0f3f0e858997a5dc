"""What `bisect` prints: its plan, each run as it ends, and the answer as text, JSON and Markdown."""

import re
import shlex
from collections.abc import Sequence

from hostcheck import __version__
from hostcheck.bisect.explanation import Explanation
from hostcheck.bisect.folder import Trial
from hostcheck.bisect.options import Cost, JobChange, change_of, title_of
from hostcheck.bisect.plan import OptionGroup
from hostcheck.bisect.request import SearchRequest
from hostcheck.collectors.names import counted, fold
from hostcheck.outputs.report.json import dump
from hostcheck.outputs.report.text import join_blocks, outcome_blocks
from hostcheck.outputs.terminal import Screen, printable
from hostcheck.rules.engine import Outcome
from hostcheck.rules.finding_json import encode_finding

_OUTCOMES = {"ok": "worked", "failed": "failed", "timeout": "timed out", "wrong": "gave wrong results"}
_PRICES = {
    Cost.LITTLE: "which usually costs little speed",
    Cost.SOME: "which is slower",
    Cost.NIC: "which costs the bandwidth of those NICs",
    Cost.MUCH: "which is much slower",
    Cost.SEVERE: "which is much slower",
    Cost.TCP: "which is many times slower",
}


def start_line(number: int, title: str, most_runs: int, timeout: float) -> str:
    """Announce a run, with the time that the search can still take."""
    return f"run {number} with {title} (at most {_duration((most_runs - number + 1) * timeout)} left)"


def end_line(trial: Trial) -> str:
    """Say how a run ended."""
    return f"run {trial.number} {_result(trial)}" + (f". Warning: {trial.warning}" if trial.warning else "")


def render_plan(
    plan: Sequence[OptionGroup], request: SearchRequest, nics: Sequence[str], most_runs: int, screen: Screen
) -> str:
    """List what a search would try."""
    lines = [screen.wrap(f"bisect would run `{_command(request)}` unchanged, 2 to 10 times, and then with:")]
    for number, attempt in enumerate(plan, 1):
        change = change_of(attempt.options, nics)
        settings = f" ({_assignments(change)})" if change.set else ""
        when = ", if nothing else has helped" if attempt.is_last_resort else ""
        lines.append(screen.wrap(f"{title_of(attempt.options, request.hosts)}{settings}{when}", f"{number:3}. "))
    limit = f"{counted(most_runs, 'run')} of up to {_duration(request.timeout)} each"
    closing = (
        "A change that helps is narrowed down, and then confirmed by at least 10 more runs. "
        f"The failed run's log can reorder and shorten this list. The limit is {limit}."
    )
    return join_blocks(["\n".join(lines), screen.wrap(closing)])


def plan_json(plan: Sequence[OptionGroup], request: SearchRequest, nics: Sequence[str]) -> str:
    """List the same as JSON."""
    steps = []
    for attempt in plan:
        change = change_of(attempt.options, nics)
        steps.append({"title": title_of(attempt.options, request.hosts), "change": change._asdict()})
    return dump({"version": __version__, "command": request.command, "plan": steps, "trials": []})


def render_text(explained: Explanation, screen: Screen) -> str:
    """Give the answer first, and then the findings that go with it."""
    headline, *paragraphs = _answer(explained)
    blocks = ["\n".join([screen.paint(screen.wrap(headline), "bold"), *map(screen.wrap, paragraphs)])]
    blocks += outcome_blocks(Outcome(explained.findings, ()), screen)
    folder = explained.folder
    runs = f"{counted(len(folder.trials), 'run')} took {_duration(sum(trial.seconds for trial in folder.trials))}"
    return join_blocks([*blocks, screen.wrap(f"{runs}. Their logs and summary.md are in {folder.path}")])


def render_json(explained: Explanation) -> str:
    """Give the answer and every run."""
    answer, folder = explained.answer, explained.folder
    trials = []
    for trial in folder.trials:
        trials.append(trial._asdict() | {"change": trial.change._asdict(), "log": folder.file(trial.log)})
    fields = {
        "version": __version__,
        "result": answer.result,
        "cure": explained.cure and explained.cure._asdict(),
        "summary": " ".join(_answer(explained)),
        "complete": answer.is_complete,
        "ruled_out": [title_of(options, folder.request.hosts) for options in answer.ruled_out],
        "first_error": (folder.clues and folder.clues.first_error) or None,
        "findings": [encode_finding(finding) for finding in explained.findings],
        "command": folder.request.command,
        "folder": folder.path,
        "trials": trials,
    }
    return dump(fields)


def render_markdown(explained: Explanation) -> str:
    """Give a summary to paste into a bug report."""
    request = explained.folder.request
    settings = [f"{name}={shlex.quote(value)}" for name, value in request.variables.items()]
    blocks = [f"## Result of hostcheck bisect: {explained.answer.result}", *map(_escaped, _answer(explained))]
    blocks += [f"- {finding.rule}: {_escaped(finding.summary)}" for finding in explained.findings]
    blocks += [
        f"The job, run by hostcheck {__version__}:",
        f"    {printable(' '.join([*settings, _command(request)]))}",
    ]
    rows = ["| run | change | result | log |", "|---|---|---|---|"]
    for trial in explained.folder.trials:
        change = _assignments(trial.change) or trial.title
        rows.append(f"| {trial.number} | {_escaped(change)} | {_result(trial)} | {trial.log} |")
    return join_blocks([*blocks, "\n".join(rows)])


def _answer(explained: Explanation) -> list[str]:
    answer, folder = explained.answer, explained.folder
    originals = [trial for trial in folder.trials if not any(trial.change)]
    failures = sum(trial.outcome != "ok" for trial in originals)
    record = f"{failures} of {counted(len(originals), 'run')} with no change"
    if explained.cure:
        lines = _cure(explained, explained.cure)
    elif answer.result == "not-reproduced":
        lines = [f"The fault was not reproduced: the job worked in {counted(len(originals), 'run')} with no change."]
    elif answer.result == "unstable":
        lines = [f"The job's results vary too much to prove a cure. It failed in {record}."]
    elif answer.usual_score is not None:
        lines = [f"No change made the job clearly faster than its usual {answer.usual_score:.4g}."]
    else:
        lines = [f"No cure was found. The job failed in {record}."]
    if answer.lead:
        lines.append(f"It seemed to work with {title_of(answer.lead, folder.request.hosts)}, but that is not proven.")
    if answer.most_hosts_that_work:
        most = answer.most_hosts_that_work
        lines.append(
            f"It works on {most} hosts and not on {most + 1}, whichever host is added, so no host is to blame."
        )
    if not explained.cure:
        if answer.ruled_out:
            titles = [title_of(options, folder.request.hosts) for options in answer.ruled_out]
            lines.append(f"It is no better with any of these: {'; '.join(titles)}.")
        if folder.clues and folder.clues.first_error:
            lines.append(f"The job's first error: {folder.clues.first_error}")
    warnings = list(dict.fromkeys(trial.warning for trial in folder.trials if trial.warning))
    lines += [f"Warning: {warning}." for warning in warnings[:2]]
    if not answer.is_complete:
        resume = f"hostcheck bisect --resume {shlex.quote(folder.path)} --max-runs {len(folder.trials) + 100}"
        lines.append(f"The search stopped before its end. To go on, run `{resume}`.")
    return lines


def _cure(explained: Explanation, cure: JobChange) -> list[str]:
    answer, folder = explained.answer, explained.folder
    title = title_of(answer.cure, folder.request.hosts)
    confirming = [trial for trial in folder.trials if trial.purpose == "confirm" and trial.change == cure]
    if answer.usual_score is None or answer.cured_score is None:
        lines = [f"The job works with {title}."]
    else:
        lines = [f"The job is faster with {title}: {answer.cured_score:.4g} instead of {answer.usual_score:.4g}."]
    lines[0] += f" That held in {counted(len(confirming), 'more run')}, alternating with the original."
    lines += list(dict.fromkeys(option.meaning for option in answer.cure))
    actions = [f"leave out {fold(cure.without_hosts)}"] if cure.without_hosts else []
    if cure.unset:
        actions.append(f"unset {' and '.join(cure.unset)}")
    if cure.library:
        actions.append(f"use the library {cure.library}")
    if not cure.set:
        return [*lines, f"To run the job, {' and '.join(actions)}."]
    price = "" if answer.cured_score else f", {_PRICES[max(option.cost for option in answer.cure)]}"
    actions.append(f"set {_assignments(cure)}{price}")
    if explained.findings:
        causes = "; ".join(dict.fromkeys(finding.summary for finding in explained.findings[:2]))
        return [
            *lines,
            f"That fits what hostcheck found ({causes}). Fix it as below; until then, {' and '.join(actions)}.",
        ]
    return [*lines, f"Until the cause is fixed, {' and '.join(actions)}."]


def _result(trial: Trial) -> str:
    status = f" with status {trial.status}" if trial.outcome == "failed" else ""
    score = "" if trial.score is None else f", and scored {trial.score:.4g}"
    return f"{_OUTCOMES[trial.outcome]}{status} after {_duration(trial.seconds)}{score}"


def _assignments(change: JobChange) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in change.set.items())


def _command(request: SearchRequest) -> str:
    return shlex.join(request.command) or "hostcheck probe --nccl"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def _escaped(text: str) -> str:
    """Keep a job's text from becoming Markdown's markup, a link or a mention."""
    return re.sub(r"([\\*<>\[\]|~#@&])", r"\\\1", printable(text))
