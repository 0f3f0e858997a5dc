"""Inside the copy's pytest: notes which mutants each test reaches, or runs the chosen tests in their order."""

import json
import os
import time
from pathlib import Path

import pytest

reached = set()  # pairs of a mutant's number, and a value that the code had there
_reached_on_import = set()  # these bear on every test
_reached_by_fixture = {}  # A fixture that several tests share runs only for the first.
_notes = {}
_failed = set()


def note(number, value=None):
    """Note that a test has reached a mutant's place, and return the value there."""
    if isinstance(value, list | tuple | set | dict):
        reached.add((number, str(min(len(value), 2))))
    else:
        reached.add((number, str(value)[:40] if isinstance(value, int | str | None) else type(value).__name__))
    return value


def pytest_collection_modifyitems(items):
    _reached_on_import.update(reached)
    if chosen := os.environ.get("MUTANTS_CHOSEN"):
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[name] for name in json.loads(Path(chosen).read_text()) if name in by_name]


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    try:
        return (yield)
    finally:
        if fixturedef.scope != "function":
            _reached_by_fixture[fixturedef.argname] = set(reached)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    reached.clear()
    start = time.process_time()
    try:
        return (yield)
    finally:
        for name in item.fixturenames:
            reached.update(_reached_by_fixture.get(name, ()))
        _notes[item.nodeid] = time.process_time() - start, sorted(reached | _reached_on_import)


def pytest_runtest_logreport(report):
    if report.failed:
        _failed.add(report.nodeid)


def pytest_sessionfinish():
    if notes := os.environ.get("MUTANTS_NOTES"):
        Path(notes).write_text(json.dumps({test: note for test, note in _notes.items() if test not in _failed}))
