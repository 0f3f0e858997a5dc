"""Runs the tests on a seeded sample of mutants of rules/, in a copy of the checkout.

mutmut skips decorated functions, which every rule and view is. cosmic-ray changes files in place, and runs one fixed
command for each mutant. Here one first run finds the tests that reach each mutant, and only those run on it.
"""

import argparse
import compileall
import hashlib
import itertools
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import hypothesis.strategies  # noqa: F401  Loaded once, and not in each forked run.
import pytest
import typer  # noqa: F401

from tests.mutants.changes import mutants_of, places_of, with_probes
from tests.places import CHECKOUT

TESTS = ("tests/rules", "tests/program", "tests/collectors")
LEFT_OUT = (
    # These wait on other processes, sockets or clocks, so load could fail them and pass for a kill.
    *(f"tests/program/commands/test_{name}.py" for name in ("bisect", "job", "probe")),
    *(f"tests/program/test_{name}.py" for name in ("probe_agents", "scheduler_hooks", "unit_files", "walks")),
    "tests/program/daemon/test_serve.py",
    "tests/program/job/test_ras.py",
    "tests/program/kubernetes",
    *(f"tests/collectors/sources/test_{name}.py" for name in ("live", "programs")),
    # These are slow and reach nearly every mutant, but look only for crashes.
    "tests/rules/test_damaged_hosts.py",
    "tests/rules/test_unreadable_files.py",
    "tests/program/test_bugs.py",
    # This reads files that the copy lacks.
    "tests/program/test_manual.py",
)
FIRST_FILES = 3  # collecting all files takes longer than most kills
IN_MEMORY = "/dev/shm"  # the tests write and delete many small files
# Of CPU, for one mutant. Nearly every test reaches some mutants, so a few survivors would take most of a run. One
# that only a later test would kill counts as a survivor.
MOST_SECONDS = 12
LEAST_SHARE = 0.8
TESTS_FAILED, IMPORT_FAILED, CONFTEST_FAILED, LOOPED = 1, 2, 4, -signal.SIGKILL
WAIT_SECONDS = 1800  # a run that lasts this long within its CPU limit is stuck, and proves nothing


class Copy:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "pytest.log"
        for name in ("collectors", "rules", "hostcheck", "systemd", "deploy", "docs", "tests"):
            shutil.copytree(CHECKOUT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md", "Makefile"):
            shutil.copy(CHECKOUT / name, folder)
        paths = sorted((folder / "rules").rglob("*.py"))
        self.sources = {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def survey(self, sample):
        """By test, its CPU seconds and the mutants that it reaches, with the values there."""
        places = [places_of(mutant, self.sources) for mutant in sample]
        for path, source in self.sources.items():
            probes = [(number, place) for number, own in enumerate(places) for place in own if place.path == path]
            self._write(path, with_probes(source, probes))
        notes = self.folder / "notes.json"
        arguments = [*TESTS, *(f"--ignore={path}" for path in LEFT_OUT)]
        status = self._pytest(arguments, WAIT_SECONDS, MUTANTS_NOTES=str(notes))
        if status == TESTS_FAILED:
            print(f"{self.log.read_text()}These tests fail with no mutant, so they are left out.\n", flush=True)
        elif status != 0:
            sys.exit(f"{self.log.read_text()}pytest ended with {status}, with no mutant.")
        for path, source in self.sources.items():
            self._write(path, source)
        return json.loads(notes.read_text())

    def kills(self, mutant, tests):
        """`tests` holds their CPU seconds, the likeliest first."""
        files = list(dict.fromkeys(map(file_of, tests)))
        cpu_seconds = 30 + int(5 * sum(tests.values()))
        chosen = self.folder / "chosen.json"
        chosen.write_text(json.dumps(list(tests)))
        self._write(mutant.path, mutant.applied_to(self.sources[mutant.path]))
        try:
            for batch in filter(None, (files[:FIRST_FILES], files[FIRST_FILES:])):
                status = self._pytest(["-x", *sorted(batch)], cpu_seconds, MUTANTS_CHOSEN=str(chosen))
                if status in (TESTS_FAILED, IMPORT_FAILED, CONFTEST_FAILED, LOOPED):
                    return True
                if status != 0:
                    sys.exit(f"{self.log.read_text()}pytest ended with {status}, on:\n{mutant.key}")
            return False
        finally:
            self._write(mutant.path, self.sources[mutant.path])

    def _write(self, path, source):
        # Python would take the old bytecode for a file of the same size and second.
        (self.folder / path).write_bytes(source)
        if not compileall.compile_file(self.folder / path, force=True, quiet=1):
            sys.exit(f"A change to {path} does not compile.")

    def _pytest(self, arguments, cpu_seconds, **variables):
        """Returns pytest's exit status, LOOPED past the CPU limit, or None for a run that is stuck."""
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=self._in_child, args=(arguments, cpu_seconds, variables))
        child.start()
        child.join(WAIT_SECONDS)
        status = child.exitcode
        child.kill()
        child.join()
        return status

    def _in_child(self, arguments, cpu_seconds, variables):
        # The limit is on CPU time, because a busy machine stretches the time on the clock.
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        os.chdir(self.folder)
        os.environ |= variables | {"PYTHONPATH": str(self.folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        os.environ.pop("UPDATE_GOLDEN", None)
        sys.dont_write_bytecode, sys.path[0] = False, str(self.folder)
        for name in [name for name in sys.modules if name.partition(".")[0] in ("tests", "hostcheck")]:
            del sys.modules[name]
        with self.log.open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        options = ["-q", "--tb=line", "--assert=plain", "-p", "tests.mutants.plugin", "-p", "no:cacheprovider"]
        sys.exit(int(pytest.main([*options, f"--basetemp={self.folder / 'tmp'}", *arguments])))


def file_of(test):
    return test.partition("::")[0]


def likeliest_first(number, mutant, notes):
    """Return the tests that reach a mutant with their seconds, up to MOST_SECONDS.

    The module's own tests come first. Then come those in which the code has a rare value, since few tests tell a
    mutant from the source, and then those whose paths share most words with the module's.
    """
    words = set(Path(mutant.path).with_suffix("").parts)
    values = {test: [value for each, value in reached if each == number] for test, (_, reached) in notes.items()}
    counts = Counter(itertools.chain(*values.values()))

    def rank(test):
        own = Path(file_of(test).replace("test_", "")).with_suffix("").parts
        rarity = min(counts[value] for value in values[test]).bit_length()
        return own[-1] not in words, rarity, -len(words.intersection(own)), notes[test][0]

    tests = [test for test in notes if values[test]]
    chosen, total = {}, 0
    for test in sorted(tests, key=rank):
        if total < MOST_SECONDS:
            chosen[test] = notes[test][0]
            total += notes[test][0]
    return chosen


def equivalent_keys():
    _, *entries = Path(__file__).with_name("equivalent.txt").read_text().strip().split("\n\n")
    if bare := [entry for entry in entries if len(entry.splitlines()) < 4]:
        sys.exit(f"No reason is given for:\n{bare[0]}")
    return {"\n".join(entry.splitlines()[:3]) for entry in entries}


def measure(copy, seed, size, under):
    every = {each.key: each for path, source in copy.sources.items() for each in mutants_of(path, source)}
    aside = equivalent_keys()
    for key in sorted(aside - every.keys()):
        print(f"Set aside, but no longer in the source:\n{key}\n")
    # Drawn by a hash, so that an edit elsewhere leaves most of a seed's sample as it was.
    drawn = sorted(every.keys() - aside, key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
    sample = [every[key] for key in drawn if key.startswith(under)][:size]
    if not sample:
        sys.exit(f"No mutant under {under}.")
    print(f"Seed {seed}: {len(sample)} of {len(every)} mutants; {len(aside)} are set aside as equivalent.")
    print(f"`make mutants SEED={seed}` repeats this run.\n", flush=True)
    notes, killed = copy.survey(sample), 0
    for number, mutant in enumerate(sample):
        tests = likeliest_first(number, mutant, notes)
        if copy.kills(mutant, tests):
            killed += 1
        else:
            print(f"{mutant.key}\nsurvived {len(tests)} tests, at line {mutant.line}\n", flush=True)
    return killed, len(sample)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutants", description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="repeats an earlier run")
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--under", default="rules", help="a file or folder, such as rules/roce")
    options, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(dir=IN_MEMORY if os.path.isdir(IN_MEMORY) else None) as folder:
        killed, size = measure(Copy(Path(folder)), options.seed, options.size, options.under)
    print(f"Seed {options.seed}: {killed} of {size} killed, in {time.monotonic() - start:.0f} s.")
    return killed < size * LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main())
