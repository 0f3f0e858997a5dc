from collections.abc import Iterator

from hostcheck.rules.catalogue import rule
from hostcheck.rules.finding import Verdict, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.siblings import usual
from hostcheck.rules.views.fabric.lossless import Lane, Lanes, pfc_line


@rule("pfc-global-pause", scope="config", commands=("run", "qos"))
def pauses_everything(lane: Lane, lanes: Lanes, policy: Policy) -> Iterator[Verdict]:
    """Global pause is on, on a rail of a fabric that uses PFC or is declared lossy.

    It stops all eight priorities at once, congestion notifications too, and on ConnectX turning it on clears
    PFC without a word. A fabric that uses only global pause is not flagged.
    """
    pause = lane.qos.pause
    if not pause.value.is_on or (lane.qos.pfc.get() and pause.value.is_negotiated):
        return
    wanted = usual(each.qos.pfc for each in lanes.with_pfc)
    if policy.roce_mode == "lossy":
        what, commands = "global pause is on, though the config declares the fabric lossy", []
    elif wanted and lane.qos.pfc.value:
        what, commands = "global pause is on beside PFC", [lane.set_pfc(lane.qos.pfc.value)]
    elif wanted:
        what, commands = "global pause is on in place of the PFC that the other rails have", [lane.set_pfc(wanted)]
    else:
        return
    yield warning(
        lane,
        what,
        evidence=[pause, *([pfc_line(lane)] if lane.qos.pfc.known else [])],
        fix="Turn it off, and remove it from the interface's boot settings:",
        commands=[lane.set_pause("off"), *commands],
    )
