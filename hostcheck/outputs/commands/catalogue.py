"""The rules' manual, from their docstrings."""

from itertools import groupby

from hostcheck.outputs.terminal import Screen
from hostcheck.rules.catalogue import Rule, all_rules


def as_records() -> list[dict[str, object]]:
    return [
        {"rule": rule.id, "family": rule.family, "scope": rule.scope, "commands": rule.commands, "title": rule.title}
        for rule in all_rules().values()
    ]


def as_list(screen: Screen) -> str:
    width = max(map(len, all_rules())) + 2
    lines = []
    for family, rules in groupby(all_rules().values(), lambda rule: rule.family):
        lines += [screen.paint(family, "bold"), *(screen.wrap(rule.title, f"  {rule.id:{width}}") for rule in rules)]
    return "\n".join([*lines, "", "`hostcheck explain RULE` says more.", ""])


def _paragraphs(rule: Rule) -> list[str]:
    particulars = f"Scope: {rule.scope}. Run by {', '.join(f'`{command}`' for command in rule.commands)}."
    if rule.is_event:
        particulars += " Judged by growth between two readings, and held for an hour."
    if rule.explained_by:
        particulars += f" Gives way to {', '.join(f'`{cause}`' for cause in rule.explained_by)}."
    return [rule.title, *(" ".join(text.split()) for text in rule.manual.split("\n\n")), particulars]


def as_page(rule: Rule, screen: Screen) -> str:
    return "\n\n".join([screen.paint(rule.id, "bold"), *(screen.wrap(text, "  ") for text in _paragraphs(rule))]) + "\n"


def as_markdown() -> str:
    blocks = [
        "# Rules",
        "Generated from the rules' docstrings by `make docs`. `hostcheck explain RULE` prints the same.",
    ]
    for family, rules in groupby(all_rules().values(), lambda rule: rule.family):
        blocks.append(f"## {family}")
        for rule in rules:
            blocks += [f"### {rule.id}", *map(Screen(120).wrap, _paragraphs(rule))]
    return "\n\n".join(blocks) + "\n"
