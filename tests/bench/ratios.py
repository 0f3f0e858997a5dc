"""How a benchmark measures commands, and how it judges a figure."""

import compileall
import os
import subprocess
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.places import CHECKOUT


class Row(NamedTuple):
    """A figure. `target` is the aim. `limit` is above today's figure by its noise, and fails the benchmark."""

    name: str
    target: float | None
    limit: float
    unit: str = "x"

    def holds(self, figure, details=""):
        """Print the row, and return whether the figure is within the limit."""
        line = f"{self.name}: {figure:.2f}{self.unit}" + (f" ({details})" if details else "")
        if self.target is not None:
            line += f", target {self.target:g}{self.unit}"
        line += f", limit {self.limit:g}{self.unit}"
        if figure > self.limit:
            line += "  PAST THE LIMIT"
        elif self.target is not None and figure > self.target:
            line += "  above the target"
        print(line, flush=True)
        return figure <= self.limit


class Command(NamedTuple):
    argv: list
    folder: Path = CHECKOUT  # `python -m hostcheck` runs the code that is in this folder.
    variables: dict | None = None


class Cost(NamedTuple):
    seconds: float  # of CPU time, which other load disturbs least
    mib: float  # the peak of resident memory
    printed: bytes


def cost_of(command):
    variables = os.environ | (command.variables or {})
    with subprocess.Popen(
        list(map(str, command.argv)), cwd=command.folder, env=variables, stdout=subprocess.PIPE
    ) as child:
        printed = child.stdout.read()  # With its output sent to /dev/null, grep would stop early.
        _, ended, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(ended)
    assert child.returncode in (0, 1, 2), command
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed)


class Rounds:
    """Runs named commands in turns. A machine's speed drifts, so a ratio is taken within each round."""

    def __init__(self, commands, count):
        self.costs = []
        for number in range(count):
            names = reversed(commands) if number % 2 else commands
            self.costs.append({name: cost_of(commands[name]) for name in names})

    def seconds(self, name):
        return median(costs[name].seconds for costs in self.costs)

    def mib(self, name):
        return max(costs[name].mib for costs in self.costs)

    def printed(self, name):
        return self.costs[-1][name].printed

    def ratio(self, name, other):
        return median(costs[name].seconds / costs[other].seconds for costs in self.costs)

    def holds(self, row, name, other):
        """Judge the ratio of two commands' times."""
        return row.holds(self.ratio(name, other), f"{self.seconds(name):.3f} s, {other} {self.seconds(other):.3f} s")


def compile_source(checkout=CHECKOUT):
    """Write the bytecode, as an installation does."""
    for folder in ("", "collectors", "rules"):
        compileall.compile_dir(checkout / "hostcheck" / folder, quiet=1)
