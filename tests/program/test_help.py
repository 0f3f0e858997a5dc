import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer

from hostcheck.cli import COMMANDS_BY_TASK, build_app, execute

ROOT = Path(__file__).parents[2]


def walk(group, path=()):
    for name, command in getattr(group, "commands", {}).items():
        yield " ".join((*path, name)), command
        yield from walk(command, (*path, name))


COMMANDS = dict(walk(typer.main.get_command(build_app([]))))


@pytest.fixture
def help_of(capsys):
    def show(name):
        assert execute([*name.split(), "--help"]) == 0
        return capsys.readouterr().out

    return show


def test_the_commands_are_listed_by_task(help_of):
    sections = dict(re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", help_of(""), re.MULTILINE))
    assert list(sections) == ["Options", "Check a host", "Debug a job", "Test a fabric", "Run unattended"]
    for task, names in COMMANDS_BY_TASK.items():
        assert tuple(re.findall(r"^  (\w+)", sections[task], re.MULTILINE)) == names


@pytest.mark.parametrize("name", COMMANDS)
def test_no_summary_is_cut_short(name, help_of):
    summary = COMMANDS[name].help.partition("\n\n")[0]
    assert summary in " ".join(help_of(name.rpartition(" ")[0]).split())


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_shows_examples_that_parse(name, help_of):
    examples = re.findall(rf"^    hostcheck {name}\b(.*)$", help_of(name), re.MULTILINE)
    assert examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_has_a_sentence(name):
    for option in COMMANDS[name].params:
        assert option.hidden or re.fullmatch(r"[A-Z]\S* .+\.( \[default: \w+\])?", option.help or ""), option.name


def test_make_help_lists_every_target():
    printed = subprocess.run(["make", "-s", "help"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    listed = " ".join(re.findall(r"^([a-z ]+?) +[A-Z]", printed, re.MULTILINE)).split()
    phony = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    assert set(listed) == set(phony) - {"deleted"}
