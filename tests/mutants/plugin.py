"""Inside the copy's pytest: notes which mutants each test reaches, or runs the chosen tests in their order."""

import json
import os
import time
from pathlib import Path

import pytest

reached = set()
_reached_on_import = set()  # these bear on every test
_notes = {}
_failed = set()


def pytest_collection_modifyitems(items):
    _reached_on_import.update(reached)
    if chosen := os.environ.get("MUTANTS_CHOSEN"):
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[name] for name in json.loads(Path(chosen).read_text()) if name in by_name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    reached.clear()
    start = time.process_time()
    try:
        return (yield)
    finally:
        _notes[item.nodeid] = time.process_time() - start, sorted(reached | _reached_on_import)


def pytest_runtest_logreport(report):
    if report.failed:
        _failed.add(report.nodeid)


def pytest_sessionfinish():
    if notes := os.environ.get("MUTANTS_NOTES"):
        Path(notes).write_text(json.dumps({test: note for test, note in _notes.items() if test not in _failed}))
