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
    return "\n".join([*lines, "", "`hostcheck explain RULE` describes a rule in full.", ""])


def _paragraphs(rule: Rule) -> list[str]:
    particulars = f"Scope: {rule.scope}. Commands: {', '.join(f'`{command}`' for command in rule.commands)}."
    if rule.is_event:
        particulars += " Its alarms stay for an hour."
    if rule.explained_by:
        particulars += f" Possible causes: {', '.join(f'`{cause}`' for cause in rule.explained_by)}."
    return [rule.title, *(" ".join(text.split()) for text in rule.manual.split("\n\n")), particulars]


def as_page(rule: Rule, screen: Screen) -> str:
    return "\n\n".join([screen.paint(rule.id, "bold"), *(screen.wrap(text, "  ") for text in _paragraphs(rule))]) + "\n"


def as_markdown() -> str:
    blocks = [
        "# Rules",
        "`make docs` generates this page from the rules' docstrings. `hostcheck explain RULE` prints one entry.",
        "If one of a rule's possible causes is found too, its finding is shown under that cause. Rules that watch\n"
        "counters need two readings.",
    ]
    for family, rules in groupby(all_rules().values(), lambda rule: rule.family):
        blocks.append(f"## {family}")
        for rule in rules:
            blocks += [f"### {rule.id}", *map(Screen(120).wrap, _paragraphs(rule))]
    return "\n\n".join(blocks) + "\n"
