from typing import Annotated

import typer

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.machine.system import read_clock
from hostcheck.commands.options import HostRootOption, parse_rule_names
from hostcheck.files import deliver
from hostcheck.live_host import chosen_root, open_live
from hostcheck.outputs.terminal import complain, printable
from hostcheck.rules.catalogue import all_rules
from hostcheck.state.store import own_store


def ack(
    rules: Annotated[list[str] | None, typer.Argument(help="Rule ids or families; all by default.")] = None,
    host_root: HostRootOption = None,
) -> None:
    """Clear held findings, and accept the devices as they are now."""
    chosen = parse_rule_names(rules) or set(all_rules())
    source = open_live(chosen_root(host_root))
    store, clock = own_store(source, complain), read_clock(source)
    states = [each.load() for each in (store, *store.trials())]
    if not store.change_all(lambda state: state.acknowledge(clock, chosen)):
        raise InputError("nothing was cleared")
    standing = {key: fault.finding for state in states for key, fault in state.faults.open.items()}
    lines = [
        f"Cleared {finding.rule}: {finding.summary}"
        for finding in standing.values()
        if finding.rule in chosen and finding.is_alarm
    ]
    if "gpu-errors" in chosen and any(state.logged for state in states):
        lines.append("Cleared the Xids that the kernel has logged so far.")
    lines = lines or ["No finding was held."]
    if states[0].devices and not store.load().devices:
        lines.append("The next run takes the devices that it finds as the right ones.")
    deliver("".join(f"{printable(line)}\n" for line in lines))
