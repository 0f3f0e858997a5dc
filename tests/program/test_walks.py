"""The manual's walks print what the manual says."""

import re
import shlex

import pytest

from tests.examples import write_examples
from tests.places import CHECKOUT

STEPS = re.findall(r"(?m)^\$ hostcheck (.*)\n((?:[^$`].*\n|\n)*)", (CHECKOUT / "docs/walks.md").read_text())


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    write_examples(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.mark.parametrize(("command", "shown"), STEPS, ids=[command for command, _ in STEPS])
def test_a_step(hostcheck, examples, monkeypatch, command, shown):
    monkeypatch.chdir(examples)
    ran = hostcheck(*shlex.split(command))
    assert ran.err == ""
    assert re.fullmatch("(?s:.*)".join(map(re.escape, shown.split("...\n"))), ran.out)
