from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.job.name_lists import parse_name_list
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, info, warning
from hostcheck.rules.views.fabric.suggestion import exact_list_steps
from hostcheck.rules.views.nccl.nic_speeds import outrun
from hostcheck.rules.views.nccl.pods import ASK_FOR_NICS
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import TransportChoices
from hostcheck.rules.views.topology.devices import Devices, Nic
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.placement import Placement
from hostcheck.rules.views.topology.roles import Roles, absent_names

_LIST = "NCCL_IB_HCA"


@rule("nccl-hca-selection", scope="config", commands=("run", "nccl"))
def leaves_out(
    setup: NcclSetup, choices: TransportChoices, placement: Placement, roles: Roles, devices: Devices
) -> Iterator[Finding | Unchecked]:
    """NCCL will leave out a fabric NIC, or use one that is not in the fabric.

    A missing rail costs its share of the bandwidth. A storage or management NIC slows the job to its own rate, and
    mixing InfiniBand with Ethernet fails. In `NCCL_IB_HCA`, `mlx5_1` also matches `mlx5_10`, unless the list begins
    with `=`. A job needs only its own GPUs' NICs. A port on two PCIe links needs both of its devices.
    """
    choice = choices.of(setup)
    if choice.transport.value != "rdma" or not roles.fabric:
        raise NotApplicable
    require(devices.all_gpus_seen, *(placed.path for placed in placement.gpus))
    taken, used = {nic.name for nic in choice.nics}, {gpu.number for gpu in setup.gpus}
    missed: dict[str, Nic] = {}
    halves = []
    for group in placement.groups().values():
        ready = []
        for nic in group[0].near:
            if any(port.state.value == "ACTIVE" for port in nic.ports):
                ready.append(nic)
        users = sum(placed.gpu.number in used for placed in group)
        # EFA's plugin stripes a GPU's traffic over several devices.
        needed = len(ready) * users // len(group) if choice.network == "Libfabric" else 0
        needed = max(needed, min(len(ready), users))
        if sum(nic.name in taken for nic in ready) < needed:
            missed |= {nic.name: nic for nic in ready if nic.name not in taken}
        for nic in ready if users else ():
            if nic.name not in taken and (half := next(filter(nic.is_other_half_of, choice.nics), None)) in ready:
                missed[nic.name] = nic
                halves.append(f"{half} and {nic} are one port on two PCIe links, and one link cannot fill the port")
    if missed:
        steps = {choice.unusable.get(name, _LIST) for name in missed}
        finding = warning(
            setup,
            f"{setup.environment.name} will not use {len(missed)} of the {len(roles.fabric)} fabric NICs",
            evidence=[
                f"left out: {fold(missed)}",
                *halves,
                *(f"{step.name}: {step.reason}" for step in choice.steps if step.name in steps),
            ],
            fix=_correct(setup, roles, devices)
            if steps == {_LIST}
            else ASK_FOR_NICS
            if setup.is_in_pod and "provider" not in steps
            else "Give the job the libibverbs provider and the device node of each NIC.",
            steps=exact_list_steps(setup, roles, devices) if steps == {_LIST} else (),
            affects=[*missed.values(), *(each for each in placement.gpus if str(each.nic) in missed)],
            kind="left-out",
        )
        yield setup.graded(finding)


@leaves_out.also()
def takes_in(
    setup: NcclSetup, choices: TransportChoices, roles: Roles, placement: Placement, paths: Paths, devices: Devices
) -> Iterator[Finding | Unchecked]:
    choice = choices.of(setup)
    if choice.transport.value != "rdma" or choice.network == "Libfabric" or not roles.fabric:
        raise NotApplicable
    layers = {port.link_layer.value for _, port in choice.ports}
    rate = max(nic.gbps or 0 for nic in roles.fabric)
    fabric_layers = {nic.link_layer for nic in roles.fabric}
    others = [nic for nic in choice.nics if roles.of(nic) == "other"]
    strangers = [nic for nic in others if nic.link_layer not in fabric_layers or (nic.gbps or 0) < rate]
    if not strangers and len(layers) < 2:
        return
    # Left to itself, NCCL prefers the closest and fastest NIC, so a slow one that is far from every GPU sits idle.
    is_close = any(
        paths.distance(placed.gpu, nic) <= paths.distance(placed.gpu, placed.nic)
        for nic in strangers
        for placed in placement.gpus
        if placed.nic
    )
    slow = outrun(choice.nics, setup.gpus, paths)
    stay_idle = all(nic in slow for nic in strangers)
    is_alarm = len(layers) > 1 or ((is_close or _LIST in setup.settings.values) and not stay_idle)
    strangers = strangers or [nic for nic in choice.nics if nic.link_layer != choice.nics[0].link_layer]
    kind = "mix InfiniBand and Ethernet ports" if len(layers) > 1 else "use a slower NIC together with the fabric NICs"
    if stay_idle and not is_alarm:
        kind = "prefer the fabric's fast NICs, although they are farther away than these slow ones"
    finding = (warning if is_alarm else info)(
        setup,
        f"{setup.environment.name} will {kind}: {fold(map(str, strangers))}",
        evidence=[
            setup.setting_line(_LIST),
            *(f"{nic}: {nic.link_layer}, {nic.gbps or 0:g} Gb/s" for nic in strangers),
        ],
        fix=_correct(setup, roles, devices),
        steps=exact_list_steps(setup, roles, devices),
        affects=strangers,
        kind="taken-in",
    )
    yield setup.graded(finding, _LIST)


def _correct(setup: NcclSetup, roles: Roles, devices: Devices) -> str:
    listed = parse_name_list(setup.settings.text(_LIST))
    # A shorter list would only hide a NIC that has vanished.
    if absent := absent_names(listed, devices):
        return (
            f"{_LIST} names {fold(absent)}, which this host does not have. If it was there before, it has dropped "
            f"off the bus; otherwise correct its name {setup.where(_LIST)}. The fabric NICs here are "
            f"{fold(map(str, roles.fabric))}."
        )
    return f"Set {_LIST}=={','.join(roles.names_for_nccl)} {setup.where(_LIST)}."
