import json
from enum import Enum
from typing import Annotated

import typer

from hostcheck.files import deliver
from hostcheck.outputs.commands import catalogue
from hostcheck.outputs.terminal import screen_for


class Format(str, Enum):
    text = "text"
    json = "json"
    markdown = "markdown"


def rules(form: Annotated[Format, typer.Option("--format", help="Choose the output format.")] = Format.text) -> None:
    """List the rules.

    \b
    Example:
      hostcheck rules --format json
    """
    if form is Format.json:
        deliver(json.dumps(catalogue.as_records(), indent=2) + "\n")
    else:
        deliver(catalogue.as_markdown() if form is Format.markdown else catalogue.as_list(screen_for()))
