from typing import Annotated

import typer

from hostcheck.checking import Report
from hostcheck.collectors.errors import InputError
from hostcheck.collectors.host import collect
from hostcheck.commands.options import HostRootOption, parse_rule_names
from hostcheck.commands.target import Target
from hostcheck.files import deliver
from hostcheck.outputs.terminal import printable
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.state.acknowledging import Choice, acknowledge, chosen_events
from hostcheck.state.check import check_of
from hostcheck.state.memory import State


def ack(
    rules: Annotated[
        list[str] | None,
        typer.Argument(help="Clear the findings of these rules or rule families. The default is all rules."),
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Clear only this device: a PCI address, an RDMA device name, or a GPU such as GPU3. Repeatable.",
        ),
    ] = None,
    host_root: HostRootOption = None,
) -> None:
    """Clear the findings of past events after a repair.

    This clears held findings and logged Xids, and accepts that lost devices are gone. The episodes stay in `hostcheck
    history`.

    \b
    Example:
      hostcheck ack gpu-errors --device GPU3
    """
    chosen = parse_rule_names(rules) or set(all_rules())
    target = Target(None, None, host_root)
    assert target.store
    # The counters are measured afresh from here, so this check records the events of other rules and devices first.
    report = target.check(collect(target.source))
    states = [store.load() for store in (target.store, *target.store.trials())]
    choice = Choice(chosen, [_address(name, report, states) for name in device or ()])
    check = check_of(report.views, report.outcome)
    if not target.store.change_all(lambda state: acknowledge(state, choice, report.views, check)):
        raise InputError("nothing was cleared")
    deliver("".join(f"{printable(line)}\n" for line in _account(choice, report, states, target.store.load())))


def _address(name: str, report: Report, states: list[State]) -> str:
    """Return the name that findings have for a device. Raises InputError if this host has never had it."""
    known = {name: name for finding in report.outcome.findings for name in finding.at_fault("device")}
    for state in states:
        known |= {name: name for fault in state.faults.open.values() for name in fault.finding.at_fault("device")}
        known |= {name: seen.bdf for seen in state.devices for name in (seen.name, seen.bdf)}
        known |= {bdf: bdf for bdf in state.strikes}
    known |= {bdf: bdf for bdf in report.host.pci.assuming({})}
    known |= {nic.name: nic.bdf or nic.name for nic in report.views[Devices].nics}
    if name not in known:
        raise InputError(f'this host has no device "{name}". Give a PCI address such as 0000:18:00.0, or an RDMA name')
    return known[name]


def _account(choice: Choice, report: Report, before: list[State], after: State) -> list[str]:
    standing = {key: fault.finding for state in before for key, fault in state.faults.open.items()}
    lines = [
        f"Cleared {finding.rule}: {finding.summary}"
        for finding in standing.values()
        if finding.is_alarm and choice.covers_finding(finding)
    ]
    events = {event.identity: event for event in chosen_events(before[0], choice, report.host)}
    lines += [f"Cleared from the kernel log of {event.device}: {event}" for event in events.values()]
    lines += [
        f"The earlier faults of {bdf} no longer count towards repeat-offender."
        for bdf in before[0].strikes
        if bdf not in after.strikes
    ]
    expected = {seen.bdf for seen in after.devices}
    lines += [
        f"{seen.name} ({seen.bdf}) is no longer expected." for seen in before[0].devices if seen.bdf not in expected
    ]
    return lines or ["There was no finding to clear."]
