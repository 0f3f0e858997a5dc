"""The README and the manual's walks show what the program prints. A line of `...` stands for any output."""

import re
import shlex

import pytest

from hostcheck.outputs.commands.probe_hosts import render_text
from hostcheck.outputs.terminal import Screen
from tests.demo import faulty_server
from tests.examples import write_examples
from tests.fabrics import Fabric
from tests.places import CHECKOUT

README, WALKS = (CHECKOUT / "README.md").read_text(), (CHECKOUT / "docs/walks.md").read_text()
STEPS = re.findall(r"(?m)^\$ hostcheck (.*)\n((?:[^$`].*\n|\n)*)", WALKS)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    write_examples(folder := tmp_path_factory.mktemp("examples"))
    return folder


def output_after(page, words):
    """Return the first block of output that follows these words on the page."""
    return re.search(r"(?s)```text\n(.*?)```", page[page.index(words) :])[1]


def assert_shows(shown, printed):
    """Compare word by word, so that the width of the lines does not matter."""
    parts = [re.escape(" ".join(part.split())) for part in shown.split("...\n")]
    assert re.fullmatch(".*".join(parts), " ".join(printed.split())), f"The manual shows:\n{shown}\nof:\n{printed}"


def test_the_walks_run_each_command_that_they_teach():
    assert {command.split()[0] for command, _ in STEPS} == {"compare", "job", "nccl", "probe", "bisect"}


@pytest.mark.parametrize(("command", "shown"), STEPS, ids=[command for command, _ in STEPS])
def test_a_step(hostcheck, examples, monkeypatch, command, shown):
    monkeypatch.chdir(examples)
    ran = hostcheck(*shlex.split(command))
    assert ran.status in (0, 1, 2), ran.err
    assert_shows(shown, ran.out)


def test_the_probe_of_a_slow_nic():
    report = Fabric(4).stage("gpu-03", "mlx5_1", ["to"], gbps=190).probe()
    assert_shows(output_after(WALKS, "Without `--dry-run`"), render_text(report, Screen()))


def test_the_readme_shows_the_demo_with_its_counts(hostcheck, tmp_path):
    shown = output_after(README, "`make demo`")
    assert re.search(r"\d+ rules passed", shown)
    assert_shows(shown, hostcheck("run", "--from", faulty_server().write(tmp_path)).out)


def test_the_readme_shows_the_stalled_job(hostcheck, examples):
    assert_shows(output_after(README, "`hostcheck job 4711`"), hostcheck("job", "--from", examples / "job.json").out)
