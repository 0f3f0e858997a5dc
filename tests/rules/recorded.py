"""Holds every finding of every test in this folder against tests/golden_outputs/findings.

A test asserts what it is about. Its hosts and logs also draw figures, steps and other rules' findings, and a change to
those would pass unseen. So each finding is kept as one line without its sentences:

    SEVERITY ID [~AFFECTED] (SCOPE) [peak=N] [confirm=SECONDS] | the figures in its text | its steps

The lines record what the rules do, which need not be right. After a change, run the tests with UPDATE_GOLDEN=1 and
read the diff. A new test is held once it has been recorded in that way.
"""

import fcntl
import functools
import os
import re
from pathlib import Path

TESTS = Path(__file__).parent
FOLDER = TESTS.parent / "golden_outputs" / "findings"
MOST_OUTCOMES = 12  # A test with more is a sweep or a property test.
_FIGURE = re.compile(r"(?<![\w.:/-])-?\d+(?:[.,]\d+)*(?![\w:]|[.,]\d)")

outcomes = []  # of the test that is running
_updates = {}  # by file and test module, the new lines of each test


def cached(function):
    """Cache a helper that runs the rules. Its outcomes are not recorded, because only its first caller has them."""

    @functools.cache
    def call(*arguments, **options):
        count = len(outcomes)
        result = function(*arguments, **options)
        del outcomes[count:]
        return result

    return call


def lines_of(outcome, own_rule):
    """Return a line for each finding, and one for the result of the rule under test unless it simply failed."""
    lines = [_line(finding, has_details=own_rule in (None, finding.rule)) for finding in outcome.findings]
    for check in outcome.checks:
        if check.rule == own_rule and (check.result != "fail" or check.unchecked):
            unchecked = [f"?{','.join(gap.subjects)}" for gap in check.unchecked]
            lines.append(" ".join([check.result, *unchecked]))
    return lines


def _line(finding, has_details):
    words = [finding.severity, finding.id]
    if not has_details:
        return " ".join(words)
    words += [f"~{ref.name}" for ref in finding.refs if ref.affected]
    words.append(f"({finding.scope})")
    if finding.peak is not None:
        words.append(f"peak={finding.peak:.4g}")
    if finding.confirm_after is not None:
        words.append(f"confirm={finding.confirm_after:g}")
    text = " ".join([finding.what, *finding.evidence, finding.fix])
    figures = sorted(set(_FIGURE.findall(text)))
    steps = [f"{step.kind}:{step.stage.name.lower()}" for step in finding.steps]
    return " ".join([*words, "|", *figures, "|", *steps]).rstrip(" |")


def assert_as_recorded(item):
    """Compare the outcomes of a test that has passed with the recorded ones."""
    if not outcomes or len(outcomes) > MOST_OUTCOMES:
        return
    if "mask" in item.name:  # A masked snapshot has new random names each time.
        return
    lines = []
    for number, outcome in enumerate(outcomes, 1):
        lines += [f"{number}. {ascii(line)[1:-1]}" for line in lines_of(outcome, getattr(item.module, "RULE", None))]
    path = FOLDER / item.path.relative_to(TESTS).with_suffix(".txt")
    if os.environ.get("UPDATE_GOLDEN"):
        _updates.setdefault((path, item.module), {})[item.name] = lines
    elif item.name in (recorded := _read(path)) and lines != recorded[item.name]:
        gone = [f"- {line}" for line in recorded[item.name] if line not in lines]
        new = [f"+ {line}" for line in lines if line not in recorded[item.name]]
        raise AssertionError("\n".join([f"The findings differ from {path}:", *gone, *new]))


@functools.cache
def _read(path):
    """Return the recorded lines by test."""
    recorded = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        if not line.startswith(" "):
            lines = recorded[line] = []
        else:
            lines.append(line.strip())
    return recorded


def write_updates():
    """Merge this process's updates into the files, and drop the tests whose functions are gone."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The other workers of pytest-xdist write to the same files.
        _read.cache_clear()
        for (path, module), updates in _updates.items():
            text = ""
            for name, lines in sorted((_read(path) | updates).items()):
                if hasattr(module, name.partition("[")[0]):
                    text += "\n  ".join([name, *lines]) + "\n"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
