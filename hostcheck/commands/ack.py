from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.machine.system import read_clock
from hostcheck.collectors.sources.live import LiveSource
from hostcheck.commands.options import parse_rule_names
from hostcheck.files import deliver
from hostcheck.outputs.terminal import complain, printable
from hostcheck.rules.catalogue import all_rules
from hostcheck.state.store import Store, default_folder


def ack(
    rules: Annotated[list[str] | None, typer.Argument(help="Rule ids or families; all by default.")] = None,
) -> None:
    """Clear held findings, and accept the devices as they are now."""
    chosen = parse_rule_names(rules) or set(all_rules())
    store = Store(default_folder(), complain)
    with store.locked() as before:
        after = before.acknowledge(read_clock(LiveSource()), chosen)
        if not store.save(after):
            raise InputError("nothing was cleared")
    lines = [f"Cleared {finding.rule}: {finding.summary}" for finding in before.held if finding not in after.held]
    lines = lines or ["No finding was held."]
    if before.devices and not after.devices:
        lines.append("The next run takes the devices that it finds as the right ones.")
    deliver("".join(f"{printable(line)}\n" for line in lines))
