from collections.abc import Iterator

from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Verdict, info, shell, unchecked, warning
from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fabric.lossless import NOT_SET_ON_HOST, Flow, Lane, Lanes, pfc_line, spoken


@rule("pfc-priority-mismatch", scope="config", commands=("run", "qos"))
def unprotected(lane: Lane, lanes: Lanes, policy: Policy) -> Iterator[Verdict]:
    """PFC is on, but RoCE traffic travels on another priority.

    The fabric looks lossless and is not. hostcheck follows the traffic: the class forced by the NIC or set in
    `NCCL_IB_TC` gives the DSCP, and the NIC's trust and table give the priority. A NIC that trusts PCP puts
    untagged traffic on priority 0, whatever its class. `hostcheck qos` shows the chain.

    Where the host sets no class, jobs may bring their own, so that is a note. A running job without one is flagged.
    """
    if policy.roce_mode == "lossy" or not lane.qos.pfc.value:
        raise NotApplicable
    for flow in lane.flows:
        if flow.priority.why == NOT_SET_ON_HOST and 0 not in lane.qos.pfc.value:
            setting = _right_setting(lane)
            fix = f"Set {setting} in {flow.context.settings.system_file}, unless every job sets it."
            what = f"only jobs that set {setting} are protected by PFC"
            yield info(lane, what, evidence=[f"PFC is on {spoken(lane.qos.pfc.value)}; {NOT_SET_ON_HOST}"], fix=fix)
        elif not flow.priority.known and flow.priority.why != NOT_SET_ON_HOST:
            yield unchecked(lane, flow.priority)
        elif flow.priority.known and flow.priority.value not in lane.qos.pfc.value:
            finding = _mismatch(lane, flow, lanes)
            yield finding._replace(subjects=finding.subjects + flow.context.ids)


def _right_setting(lane: Lane) -> str:
    return "{}={}".format(*lane.protecting_setting.value)


def _mismatch(lane: Lane, flow: Flow, lanes: Lanes) -> Finding:
    priority, protected, context = flow.priority.value, lane.qos.pfc.value, flow.context
    what = f"RoCE traffic travels on priority {priority}, but PFC protects {spoken(protected)}"
    evidence = [
        *([flow.traffic_class.origin] if flow.traffic_class.known else []),
        flow.priority.origin,
        pfc_line(lane),
    ]
    is_odd_one = any(priority in each.qos.pfc.value for each in lanes.with_pfc)
    if lane.qos.trust.value == "pcp" and "untagged" in flow.priority.origin:
        fix, commands = "Make the NIC trust DSCP:", [lane.trust_dscp(protected[0])]
    elif is_odd_one:
        fix, commands = "Move PFC to the priority that the other rails protect:", [lane.set_pfc([priority])]
    elif flow.is_forced:
        fix = "The NIC forces this class on every job. Force the right one:"
        commands = [f"echo {lane.protecting_setting.value[1]} | {shell('tee', lane.congestion.forced_class.origin)}"]
    else:
        setting = _right_setting(lane)
        fix = f"If the switches protect {spoken(protected)}, set {setting} {context.where(setting.partition('=')[0])}."
        fix += f" If they protect priority {priority}, move PFC there:" if priority else ""
        commands = [lane.set_pfc([priority])] if priority else []
    is_jobs_own = context.process.pid and flow.priority != lane.flows[0].priority
    return warning(lane, what, evidence=evidence, fix=fix, commands=commands, scope="job" if is_jobs_own else None)
