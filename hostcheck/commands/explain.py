from typing import Annotated

import typer

from hostcheck.commands.options import parse_rule_names
from hostcheck.files import deliver
from hostcheck.outputs.commands.catalogue import as_page
from hostcheck.outputs.terminal import screen_for
from hostcheck.rules.catalogue import all_rules


def explain(rule: Annotated[str, typer.Argument(help="Explain this rule, or every rule of this family.")]) -> None:
    """Say what a rule looks for, and why it matters.

    \b
    Example:
      hostcheck explain nccl-tcp-fallback
    """
    wanted = parse_rule_names([rule])
    deliver("\n".join(as_page(each, screen_for()) for each in all_rules().values() if each.id in wanted))
