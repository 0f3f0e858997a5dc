from collections.abc import Iterator

from hostcheck.collectors.libraries import dotted
from hostcheck.collectors.names import fold
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import Finding, Unchecked, critical, warning
from hostcheck.rules.steps import Step
from hostcheck.rules.views.nccl import bootstrap
from hostcheck.rules.views.nccl.bootstrap import ROOT_SETTING, SETTING
from hostcheck.rules.views.nccl.pods import ASK_FOR_NETWORKS
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.nccl.transport import TransportChoices


@rule("nccl-socket-interface", scope="config", commands=("run", "nccl"))
def unreachable(setup: NcclSetup) -> Iterator[Finding | Unchecked]:
    """NCCL will find no IP interface for its start-up, or one that other hosts cannot reach.

    The job then fails or hangs, even with a healthy RDMA fabric. A common mistake is `NCCL_SOCKET_IFNAME=^docker`,
    which lets NCCL choose `lo`. `NCCL_COMM_ID` overrides that setting with its own subnet. On TCP, NCCL uses every
    allowed interface, so none may have an address that all hosts share.
    """
    chosen, name = bootstrap.chosen_interface(setup), setup.environment.name
    if chosen and bootstrap.reaches_other_hosts(chosen):
        return
    setting = bootstrap.deciding_setting(setup)
    fix, steps = _name_an_interface(setup) if setting == SETTING else (_correct_the_root(setup), [])
    present = fold(interface.name for interface in setup.environment.interfaces.value) or "none"
    finding = (warning if chosen else critical)(
        setup,
        f"{name} will bootstrap over {chosen.name}, which other hosts cannot reach"
        if chosen
        else f"{name} will fail to start: it finds no IP interface",
        evidence=[setup.setting_line(setting), f"interfaces with an address: {present}"],
        fix=fix,
        steps=steps,
    )
    yield setup.graded(finding, setting)


@unreachable.also()
def shared_by_all_hosts(setup: NcclSetup, choices: TransportChoices) -> Iterator[Finding | Unchecked]:
    if choices.of(setup).transport.or_none() != "socket":
        raise NotApplicable
    chosen = bootstrap.chosen_interface(setup)
    if not (chosen and bootstrap.reaches_other_hosts(chosen)):
        return  # The check above reports it.
    addresses = {each.name: bootstrap.shared_address(each) for each in bootstrap.data_interfaces(setup)}
    if not (shared := {name: address for name, address in addresses.items() if address}):
        return
    fix, steps = _name_an_interface(setup)
    finding = warning(
        setup,
        f"{setup.environment.name} will also use {fold(shared)} for its TCP connections. Every host has the same "
        "address there, so those connections fail or hang",
        evidence=[setup.setting_line(SETTING), *(f"{name}: {address}" for name, address in shared.items())],
        fix=fix,
        steps=steps,
        kind="shared-address",
    )
    yield setup.graded(finding, SETTING)


def _name_an_interface(setup: NcclSetup) -> tuple[str, list[Step]]:
    if best := bootstrap.best_interface(setup):
        return f"Set {SETTING}=={best.name} {setup.where(SETTING)}.", setup.set_steps(SETTING, f"={best.name}")
    if setup.is_in_pod:
        return ASK_FOR_NETWORKS, []
    return "Give the job an interface that reaches the other hosts, such as the host's own network.", []


def _correct_the_root(setup: NcclSetup) -> str:
    where = setup.where(ROOT_SETTING)
    if bootstrap.inverts_subnet_test(setup):
        return (
            f"NCCL {dotted(setup.environment.version)} has a bug: it takes the first interface outside the subnet of "
            f"{ROOT_SETTING}. Use NCCL 2.30.3 or later, or remove {ROOT_SETTING} {where}."
        )
    return f"Set {ROOT_SETTING} {where} to ADDRESS:PORT of rank 0, in a subnet that all hosts are in, or remove it."
