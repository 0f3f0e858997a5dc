from collections.abc import Iterator
from typing import Any

from hostcheck.collectors.fact import Fact
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Verdict, unchecked, warning
from hostcheck.rules.siblings import usual
from hostcheck.rules.views.fabric.lossless import Lane, Lanes, spoken


@rule(
    "qos-inconsistent",
    scope="config",
    commands=("run", "qos"),
    explained_by=["pfc-disabled", "pfc-priority-mismatch", "pfc-global-pause", "ecn-disabled"],
)
def odd_rail(lane: Lane, lanes: Lanes) -> Iterator[Verdict]:
    """One RoCE rail's QoS settings differ from its siblings'.

    Rails are set up alike, so a difference is a step that was missed or lost. Trust, PFC, global pause, the forced
    traffic class, the priority that RoCE takes and the class of congestion notifications are compared.
    """
    siblings = [each for each in lanes.all if each.rail.device.driver == lane.rail.device.driver]
    if len(siblings) < 2:
        raise NotApplicable
    # A rail whose traffic is protected is not the odd one beside rails whose traffic is not.
    protected = [each for each in siblings if each.flows[0].priority.get() in each.qos.pfc.get(())]
    alike = list(map(_settings, protected or siblings))
    differences = {}
    for name, own in _settings(lane).items():
        common = usual(settings[name] for settings in alike)
        if own.known and common is not None and own.value != common:
            differences[name] = f"{name} is {own.value}, on the other rails {common} ({own.origin})"
        elif not own.known and (common is not None or name == "PFC"):
            yield unchecked(lane, own)
    if differences:
        yield warning(
            lane,
            f"differs from the other rails in {', '.join(differences)}",
            evidence=differences.values(),
            fix="Apply the settings of the other rails, and make them last across boots. This shows them side by side:",
            commands=["hostcheck qos"],
        )


def _settings(lane: Lane) -> dict[str, Fact[Any]]:
    return {
        "trust": lane.qos.trust,
        "PFC": lane.qos.pfc.map(lambda priorities: f"on {spoken(priorities)}"),
        "global pause": lane.qos.pause.map(str),
        "forced traffic class": lane.congestion.forced_class.map(lambda forced: str(forced).lower()),
        "RoCE priority": lane.flows[0].priority,
        "CNP DSCP": lane.congestion.cnp_dscp,
        "CNP priority": lane.congestion.cnp_priority,
    }
