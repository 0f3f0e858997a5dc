from collections.abc import Iterator

from hostcheck.collectors.fact import any_holds, require
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, shell, warning
from hostcheck.rules.history import History
from hostcheck.rules.policy import Policy
from hostcheck.rules.steps import REBOOT, Stage
from hostcheck.rules.views.fabric.counter_growth import CounterGrowth
from hostcheck.rules.views.fabric.counter_limits import measure
from hostcheck.rules.views.fabric.lossless import USUAL_PRIORITY, RocePort
from hostcheck.rules.views.fabric.qos_steps import write_setting


@rule("ecn-disabled", scope="config", commands=("run", "qos"))
def switched_off(port: RocePort, policy: Policy) -> Iterator[Finding | Unchecked]:
    """A RoCE rail does not slow down on congestion, or does not tell senders to.

    Without ECN, only PFC slows traffic, and its pauses spread through the fabric. The NIC must react on RoCE's
    priority, and send notifications on at least one priority.

    Inbox drivers do not show these settings. There the rule can run only if the NIC counts ignored notifications, which
    Broadcom's do not. `[roce] mode = "pfc-only"` turns the rule off.
    """
    if policy.roce_mode == "pfc-only":
        raise NotApplicable
    congestion, priorities = port.congestion, port.priorities or range(8)
    deaf = [priority for priority in priorities if not congestion.reacts[priority].value]
    if deaf and not port.priorities:
        # RoCE's priority is not known, so ECN counts as off only if it is off on every priority.
        require(port.qos.pfc)
        if len(deaf) != len(priorities):
            deaf = []
    is_mute = not any_holds(congestion.notifies.values(), port.netdev).value
    if not deaf and not is_mute:
        return
    mute = priorities if is_mute else ()
    if deaf and mute:
        what = "ECN is off"
    else:
        what = f"ECN is off: the NIC does not {'slow down on congestion' if deaf else 'answer congestion marks'}"
    off = [congestion.reacts[priority] for priority in deaf] + [congestion.notifies[priority] for priority in mute]
    switches = [
        *map(congestion.reacts_files.get, deaf),
        *map(congestion.notifies_files.get, mute),
        congestion.apply_file,
    ]
    files = list(dict.fromkeys(filter(None, switches)))
    tool = driver_of(port.rail.device.driver).ecn_remedy
    yield warning(
        port,
        what,
        evidence=[f"{fact.origin}: off" for fact in off[:2]],
        fix="Turn ECN on, and make the change persistent" + (":" if files else f", with {tool}."),
        commands=[f"echo 1 | {shell('tee', *files)}"] if files else [],
        steps=[write_setting(port, Stage.ECN, file, 1) for file in dict.fromkeys([*_soon_needed(port), *files])],
    )


def _soon_needed(port: RocePort) -> Iterator[str]:
    """Yield the ECN settings that are off on a priority to which the same fix plan may move RoCE."""
    if port.protected_priority is not None or not (port.qos.pfc.or_none() or port.qos.trust.or_none() == "pcp"):
        return
    by_class = port.flows[0].traffic_class.assuming(0) >> 5 or USUAL_PRIORITY
    congestion = port.congestion
    for priority in {by_class, port.switch_priority or by_class, *port.qos.pfc.assuming(())}:
        for states, files in (
            (congestion.reacts, congestion.reacts_files),
            (congestion.notifies, congestion.notifies_files),
        ):
            if states[priority].or_none() is False and priority in files:
                yield files[priority]


@switched_off.also()
def ignores_notifications(
    port: RocePort, host: Host, history: History, policy: Policy
) -> Iterator[Finding | Unchecked]:
    if policy.roce_mode == "pfc-only" or port.congestion.reacts[0].known or not history.baseline:
        raise NotApplicable
    limits = {"cnps_ignored": policy.thresholds.ignored_cnps_per_second}
    if ignored := measure(port.rail, CounterGrowth(host, history), limits).over:
        what = "ECN is off: the NIC ignores congestion notifications"
        fix = (
            "Turn congestion control on in the firmware (on ConnectX, mlxconfig ROCE_CC_PRIO_MASK_P1=255), and reboot."
        )
        yield warning(port, what, evidence=ignored, fix=fix, steps=[REBOOT], kind="firmware")
