"""Runs the tests on a seeded sample of mutants of rules/, in a copy of the checkout.

mutmut skips decorated functions, which every rule and view is. cosmic-ray changes files in place, and runs one fixed
command for each mutant. Here one first run finds the tests that reach each mutant, and only those run on it.
"""

import argparse
import compileall
import hashlib
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import hypothesis.strategies  # noqa: F401  Loaded once, and not in each forked run.
import pytest
import typer  # noqa: F401

from tests.mutants.changes import mutants_of, with_probes
from tests.places import CHECKOUT

# The others spend their time on processes, sockets and clocks.
TESTS = (
    "tests/rules",
    "tests/program/outputs",
    *(f"tests/program/commands/test_{name}.py" for name in ("affinity", "compare", "fix", "fleet_answer", "nccl_log")),
    *(f"tests/program/commands/test_{name}.py" for name in ("run", "suggest", "switch_side", "watch")),
    *(f"tests/program/test_{name}.py" for name in ("config", "drift_fields", "state")),
    "tests/program/daemon/test_reuse.py",
    "tests/collectors/inputs/test_paste.py",
)
TOO_SLOW = (
    "tests/rules/test_damaged_hosts.py",
    "tests/rules/test_unreadable_files.py",
    "tests/program/test_bugs.py",
)  # nearly every survivor would pay for them
FIRST_FILES = 3  # collecting all files takes longer than most kills
LEAST_SHARE = 0.85
TESTS_FAILED, IMPORT_FAILED, CONFTEST_FAILED, HUNG = 1, 2, 4, None


class Copy:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "pytest.log"
        for name in ("collectors", "rules", "hostcheck", "systemd", "deploy", "docs", "tests"):
            shutil.copytree(CHECKOUT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(CHECKOUT / name, folder)
        paths = sorted((folder / "rules").rglob("*.py"))
        self.sources = {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def survey(self, sample):
        """By test, its seconds and the numbers of the mutants that it reaches."""
        for path, source in self.sources.items():
            probed = {number: each for number, each in enumerate(sample) if each.path == path and each.is_in_function}
            self._write(path, with_probes(source, probed))
        notes = self.folder / "notes.json"
        if self._pytest([*TESTS, *(f"--ignore={path}" for path in TOO_SLOW)], None, MUTANTS_NOTES=str(notes)) != 0:
            sys.exit(f"{self.log.read_text()}The tests fail with no mutant.")
        for path, source in self.sources.items():
            self._write(path, source)
        return json.loads(notes.read_text())

    def kills(self, mutant, tests):
        """`tests` holds their seconds, the likeliest first."""
        files = list(dict.fromkeys(map(file_of, tests)))
        chosen = self.folder / "chosen.json"
        chosen.write_text(json.dumps(list(tests)))
        self._write(mutant.path, mutant.applied_to(self.sources[mutant.path]))
        try:
            for batch in filter(None, (files[:FIRST_FILES], files[FIRST_FILES:])):
                status = self._pytest(sorted(batch), 30 + 5 * sum(tests.values()), MUTANTS_CHOSEN=str(chosen))
                if status in (TESTS_FAILED, IMPORT_FAILED, CONFTEST_FAILED, HUNG):
                    return True
                if status:
                    sys.exit(f"{self.log.read_text()}pytest ended with {status}, on:\n{mutant.key}")
            return False
        finally:
            self._write(mutant.path, self.sources[mutant.path])

    def _write(self, path, source):
        # Python would take the old bytecode for a file of the same size and second.
        (self.folder / path).write_bytes(source)
        if not compileall.compile_file(self.folder / path, force=True, quiet=1):
            sys.exit(f"A change to {path} does not compile.")

    def _pytest(self, arguments, timeout, **variables):
        child = multiprocessing.get_context("fork").Process(target=self._in_child, args=(arguments, variables))
        child.start()
        child.join(timeout)
        status = child.exitcode
        child.kill()
        child.join()
        return status

    def _in_child(self, arguments, variables):
        os.chdir(self.folder)
        os.environ |= variables | {"PYTHONPATH": str(self.folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        os.environ.pop("UPDATE_GOLDEN", None)
        sys.dont_write_bytecode, sys.path[0] = False, str(self.folder)
        for name in [name for name in sys.modules if name.partition(".")[0] in ("tests", "hostcheck")]:
            del sys.modules[name]
        with self.log.open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        options = ["-qx", "--tb=line", "--assert=plain", "-p", "tests.mutants.plugin", "-p", "no:cacheprovider"]
        sys.exit(int(pytest.main([*options, f"--basetemp={self.folder / 'tmp'}", *arguments])))


def file_of(test):
    return test.partition("::")[0]


def likeliest_first(number, mutant, notes):
    """The module's own tests, then those whose paths share most words with its path."""
    words = set(Path(mutant.path).with_suffix("").parts)

    def rank(test):
        own = Path(file_of(test).replace("test_", "")).with_suffix("").parts
        return own[-1] not in words, -len(words.intersection(own)), notes[test][0]

    tests = [test for test, (_, reached) in notes.items() if number in reached or not mutant.is_in_function]
    return {test: notes[test][0] for test in sorted(tests, key=rank)}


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
    print(f"{len(sample)} of {len(every)} mutants; {len(aside)} are set aside as equivalent.\n", flush=True)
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
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--under", default="rules", help="a file or folder, such as rules/roce")
    options, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        killed, size = measure(Copy(Path(folder)), options.seed, options.size, options.under)
    print(f"Seed {options.seed}: {killed} of {size} killed, in {time.monotonic() - start:.0f} s.")
    return killed < size * LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main())
