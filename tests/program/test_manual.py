"""The manual's links lead somewhere, and its command lines are accepted."""

import re
import shlex

import pytest
import typer

from hostcheck.cli import COMMANDS, build_app
from tests.places import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


@each_page
def test_example_commands_use_options_that_exist(page):
    names = "|".join(COMMANDS)
    for block in re.findall(r"(?s)```sh\n(.*?)```", page.read_text()):
        for name, rest in re.findall(rf"hostcheck ({names})\b([^\n;|&)>\\'\"]*)", block):
            command = typer.main.get_command(build_app([name])).commands[name]
            words = shlex.split(rest.split(" -- ")[0], comments=True)
            if hasattr(command, "commands"):
                command = command.commands[words[0]]
            known = {option for parameter in command.params for option in parameter.opts}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, f"hostcheck {name}{rest}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (CHECKOUT / "README.md").read_text()))
    assert linked == {page.name for page in CHECKOUT.glob("docs/*.md")}
