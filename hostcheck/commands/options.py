"""The options that several commands share, and what they mean."""

from collections.abc import Iterable
from enum import Enum
from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.config import suggestion
from hostcheck.rules.catalogue import FAMILIES, all_rules

_LONGEST_LLDP = 180  # seconds, which leaves the timer's unit time for its check


class TextOrJson(str, Enum):
    text = "text"
    json = "json"


FromOption = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="PATH",
        help="Read saved input instead of this host: a snapshot, a sos or bug report, or the output of tools. "
        "Give a file, a folder, or - for standard input. Repeatable.",
    ),
]
HostRootOption = Annotated[
    str | None,
    typer.Option(
        "--host-root",
        metavar="DIR",
        help="In a container, read the host's files under this folder. The default is $HOSTCHECK_HOST_ROOT.",
    ),
]
ConfigOption = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="Read this config file instead of those in /etc/hostcheck."),
]
OutputOption = Annotated[
    str | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the result to this file. The file is replaced in one step."
    ),
]
EnvOption = Annotated[
    list[str] | None,
    typer.Option(
        "--env", metavar="NAME=VALUE", help="Check the host as if jobs had this environment variable. Repeatable."
    ),
]
LldpOption = Annotated[
    float | None,
    typer.Option(
        "--lldp", metavar="SECONDS", help="Wait up to this long for the switches' LLDP frames. 35 is usually enough."
    ),
]
FormatOption = Annotated[TextOrJson, typer.Option("--format", help="Choose the output format.")]


def check_lldp(seconds: float | None, capture: object = None) -> None:
    if seconds is not None and (capture is not None or not 0 < seconds <= _LONGEST_LLDP):
        raise InputError(f"--lldp takes more than 0 and up to {_LONGEST_LLDP} seconds, and cannot be used with --from")


def parse_variables(entries: Iterable[str] | None) -> dict[str, str]:
    variables = {}
    for entry in entries or ():
        name, equals, value = entry.partition("=")
        if not name or not equals:
            raise InputError(f'--env takes NAME=VALUE, not "{entry}"')
        variables[name] = value
    return variables


def parse_rule_names(entries: Iterable[str] | None) -> set[str]:
    """Return the ids of the named rules and families. Each entry may hold several names between commas."""
    ids = set()
    for name in (name for entry in entries or () for name in entry.replace(",", " ").split()):
        if not (found := {rule.id for rule in all_rules().values() if name in (rule.id, rule.family)}):
            raise InputError(f'unknown rule "{name}"{suggestion(name, [*all_rules(), *FAMILIES])}')
        ids |= found
    return ids
