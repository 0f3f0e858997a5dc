from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Finding, Unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.siblings import usual
from hostcheck.rules.views.fabric.lossless import RocePort, RocePorts, pfc_line


@rule("pfc-global-pause", scope="config", commands=("run", "qos"))
def pauses_everything(port: RocePort, ports: RocePorts, policy: Policy) -> Iterator[Finding | Unchecked]:
    """Global pause is on, on a rail of a fabric that uses PFC or is declared lossy.

    It stops all eight priorities at once, congestion notifications too, and on ConnectX turning it on clears
    PFC without a word. A fabric that uses only global pause is not flagged.
    """
    pause = port.qos.pause
    if not pause.value.is_on or (port.qos.pfc.or_none() and pause.value.is_negotiated):
        return
    wanted = usual(each.qos.pfc for each in ports.with_pfc)
    if policy.roce_mode == "lossy":
        what, commands = "global pause is on, though the config declares the fabric lossy", []
    elif wanted and port.qos.pfc.value:
        what, commands = "global pause is on beside PFC", [port.set_pfc(port.qos.pfc.value)]
    elif wanted:
        what, commands = "global pause is on in place of the PFC that the other rails have", [port.set_pfc(wanted)]
    else:
        require(*(each.qos.pfc for each in ports.all))
        return
    yield warning(
        port,
        what,
        evidence=[pause, *([pfc_line(port)] if port.qos.pfc.known else [])],
        fix="Turn it off, and remove it from the interface's boot settings:",
        commands=[port.set_pause("off"), *commands],
    )
