from collections.abc import Iterator, Sequence

from hostcheck.collectors.fact import require
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.siblings import usual
from hostcheck.rules.steps import Step
from hostcheck.rules.views.fabric.both_ends import protect, right_priority, switch_line
from hostcheck.rules.views.fabric.lossless import SET_BY_SWITCH, RocePort, RocePorts, pfc_line


@rule("pfc-global-pause", scope="config", commands=("run", "qos"))
def pauses_everything(port: RocePort, ports: RocePorts, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A rail has global pause on, in a fabric that uses PFC or is declared lossy.

    Global pause stops all priorities, including congestion notifications. On ConnectX it also silently turns PFC off. A
    fabric with only global pause is not flagged.
    """
    pause = port.qos.pause
    if not pause.value.is_on or (port.qos.pfc.or_none() and pause.value.is_negotiated):
        return
    wanted = usual(each.qos.pfc for each in ports.with_pfc)
    evidence: list[object] = [pause, *([pfc_line(port)] if port.qos.pfc.known else [])]
    fix = "Turn it off, and remove it from the interface's boot settings:"
    steps: Sequence[Step] = ()
    if policy.roce_mode == "lossy":
        what, commands = (
            "global pause is on, though the config declares the fabric lossy",
            port.commands(ends_pause=True),
        )
    elif wanted and port.qos.pfc.value:
        what = "global pause is on together with PFC, so a pause stops all priorities"
        commands = port.commands(pfc=() if port.is_set_by_switch else port.qos.pfc.value, ends_pause=True)
    elif wanted:
        what = "global pause is on instead of the PFC that the other rails have"
        commands = port.protecting_commands(wanted, ports.with_pfc)
        if commands and (right := right_priority(port, ports)) is not None:
            remedy = protect(port, right, ports)
            fix, commands, steps = f"Turn it off. {remedy.advice}", list(remedy.commands), remedy.steps
            evidence.append(switch_line(port))
    else:
        require(*(each.qos.pfc for each in ports.siblings))
        return
    yield warning(
        port,
        what,
        evidence=evidence,
        fix=fix if commands else SET_BY_SWITCH.format(port.rail.far_end) + " Only then turn global pause off.",
        commands=commands,
        steps=steps,
    )
