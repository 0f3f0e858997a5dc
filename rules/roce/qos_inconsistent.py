from collections.abc import Iterator
from typing import Any

from hostcheck.collectors.fact import Fact, Known
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, unchecked, warning
from hostcheck.rules.siblings import usual
from hostcheck.rules.viewpoint import Viewpoint
from hostcheck.rules.views.fabric.lossless import RocePort, RocePorts, spoken
from hostcheck.rules.views.fabric.qos_steps import steps_to_match


@rule(
    "qos-inconsistent",
    scope="config",
    commands=("run", "qos"),
    explained_by=["pfc-disabled", "pfc-priority-mismatch", "pfc-global-pause", "pfc-switch-mismatch", "ecn-disabled"],
)
def odd_rail(port: RocePort, ports: RocePorts, viewpoint: Viewpoint) -> Iterator[Finding | Unchecked]:
    """One RoCE rail's QoS settings differ from the other rails'.

    A setup step was probably missed. The rule compares trust, PFC, global pause, the forced traffic class, RoCE's
    priority, and the DSCP and priority of congestion notifications.
    """
    siblings = [each for each in ports.siblings if each.rail.device.driver == port.rail.device.driver]
    if len(siblings) < 2:
        raise NotApplicable
    # A rail whose traffic is protected is not the odd one beside rails whose traffic is not.
    protected = [each for each in siblings if each.flows[0].priority.or_none() in each.qos.pfc.assuming(())]
    protected = [each for each in protected if not each.switch.lacks(each.flows[0].priority.value)]
    alike = list(map(_settings, protected or siblings))
    differences = {}
    for name, own in _settings(port).items():
        common = usual(settings[name] for settings in alike)
        if own.known and common is not None and own.value != common:
            differences[name] = f"{name} is {own.value}, but {common} on the other rails ({own.origin})"
        elif not own.known and (common is not None or name == "PFC"):
            yield unchecked(port, own)
    if differences:
        commands = [] if viewpoint.command == "qos" else ["hostcheck qos"]
        fix = "Apply the settings of the other rails, and make them persistent."
        yield warning(
            port,
            f"differs from the other rails in {', '.join(differences)}",
            evidence=differences.values(),
            fix=f"{fix} To compare them:" if commands else fix,
            commands=commands,
            steps=steps_to_match(port, _most_usual(protected or siblings, alike)),
        )


def _most_usual(ports: list[RocePort], settings: list[dict[str, Fact[Any]]]) -> RocePort:
    """Return the port whose settings agree most with those of the other ports."""
    common = {}
    for name in settings[0]:
        common[name] = usual(each[name] for each in settings)
    scores = []
    for own in settings:
        scores.append(sum(fact.or_none() == common[name] for name, fact in own.items()))
    return ports[scores.index(max(scores))]


def _trust(port: RocePort) -> Fact[str]:
    """Return the port's trust mode. An empty DSCP table that the host manages means that a setup step was missed."""
    qos = port.qos
    is_empty = qos.dscp_priorities.or_none() == {} and qos.is_firmware_managed.or_none() is False
    return Known("not set", qos.dscp_priorities.origin) if is_empty and not qos.trust.known else qos.trust


def _settings(port: RocePort) -> dict[str, Fact[Any]]:
    return {
        "trust": _trust(port),
        "PFC": port.qos.pfc.map(lambda priorities: f"on {spoken(priorities)}"),
        "global pause": port.qos.pause.map(str),
        "forced traffic class": port.congestion.forced_class.map(lambda forced: str(forced).lower()),
        "RoCE priority": port.flows[0].priority,
        "CNP DSCP": port.congestion.cnp_dscp,
        "CNP priority": port.congestion.cnp_priority,
    }
