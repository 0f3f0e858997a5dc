from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcheck.collectors.fact import Known
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.firewall.records import InputFilter
from hostcheck.collectors.nic.interfaces import Interface
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Unchecked, shell, unchecked, warning
from hostcheck.rules.views.job.jobs import Jobs
from hostcheck.rules.views.nccl.bootstrap import SETTING, chosen_interface, reaches_other_hosts
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.topology.roles import Roles

if TYPE_CHECKING:
    from hostcheck.rules.views.nccl.firewall import Address, Passage

_LASTING = {"ufw": "", "firewalld": "", "nftables": ", and add the same rule to the ruleset's file"}


@rule("host-firewall", scope="config", commands=("run", "nccl"))
def drops_connections(setup: NcclSetup, roles: Roles, jobs: Jobs, host: Host) -> Iterator[Finding | Unchecked]:
    """The host's firewall drops the TCP connections that NCCL needs to start.

    Ranks first meet over TCP on random ports, so the job hangs or fails unless the firewall allows the interface, its
    subnet or all ephemeral ports. hostcheck reads ufw, firewalld and nftables, and sends no packet. It does not check a
    job that has connected, rules that it does not understand, or a subnet that is only partly allowed.
    """
    if not host.firewall.filters or not roles.fabric or setup.environment.has_own_network:
        raise NotApplicable
    has_connected = any(setup.process.pid in job.members and job.has_connected.or_none() for job in jobs.all)
    chosen = None if has_connected or not setup.needs_network else chosen_interface(setup)
    if not chosen or not reaches_other_hosts(chosen):
        raise NotApplicable
    from hostcheck.rules.views.nccl.firewall import passage  # Few hosts with a fabric have a firewall.

    def through(input_filter: InputFilter, interface: Interface) -> "Passage":
        return passage(input_filter, interface.name, _address(interface, setup), host.firewall.ports.value)

    yield from (unchecked(setup, fact) for fact in host.firewall.filters if not fact.known)
    for each in (each for fact in host.firewall.filters for each in fact.assuming(())):
        answer = through(each, chosen)
        if answer.is_open is None and each.is_in_force:
            yield Unchecked(setup.ids, each.origin, f"the firewall cannot be checked, because {answer.why}")
        elif answer.is_open is False:
            others = filter(reaches_other_hosts, setup.environment.interfaces.value)
            admitted = [other.name for other in others if through(each, other).is_open]
            finding = _finding(setup, each, answer, chosen, host.firewall.ports.value, admitted)
            # Where another interface is admitted, jobs may be told to use it.
            yield setup.graded(finding, SETTING) if admitted else setup.graded(finding)


def _address(interface: Interface, setup: NcclSetup) -> "Address":
    import ipaddress

    listed = Known(interface.addresses, f"the addresses of {interface.name}")
    addresses = listed.map(lambda texts: [ipaddress.ip_interface(each) for each in texts]).value
    wanted = 6 if setup.settings.text("NCCL_SOCKET_FAMILY") == "AF_INET6" else 4
    return min(addresses, key=lambda each: (each.version != wanted, each.ip.is_link_local))


def _finding(
    setup: NcclSetup, input_filter: InputFilter, answer: "Passage", chosen: Interface, ports: range, admitted: list[str]
) -> Finding:
    from hostcheck.rules.views.nccl.firewall import has_subnet

    address, name, tool = _address(chosen, setup), setup.environment.name, input_filter.tool
    drops = "drops" if input_filter.is_in_force else "is stopped, but after the next boot it drops"
    fix = (
        f"Allow the other hosts to reach those ports and the launcher's port, such as torchrun's 29500{_LASTING[tool]}."
    )
    if admitted:
        fix = f"Set {SETTING}=={admitted[0]} {setup.where(SETTING)}, which the firewall allows. Or a{fix[1:]}"
    has_peers = has_subnet(address) and input_filter.is_in_force
    finding = warning(
        HOST,
        f"{tool} {drops} new connections on {chosen.name}, which {name} needs to start",
        evidence=[
            f"{input_filter.origin}: {answer.why}",
            f"{name} listens at {address}, on any port from {ports[0]} to {ports[-1]}",
            setup.setting_line(SETTING),
        ],
        fix=f"{fix} If the hosts are in this subnet, and you trust all of it:" if has_peers else fix,
        commands=_commands(input_filter, answer, chosen.name, address, ports) if has_peers else (),
        scope="config",
        kind=f"{tool}-{chosen.name}",
    )
    return finding if input_filter.is_in_force else finding._replace(severity="info")


def _commands(input_filter: InputFilter, answer: "Passage", name: str, address: "Address", ports: range) -> list[str]:
    subnet, first, last = address.network, ports[0], ports[-1]
    if input_filter.tool == "ufw":
        traffic = ["in", "on", name, "proto", "tcp", "from", subnet, "to", "any", "port", f"{first}:{last}"]
        return [shell("ufw", "prepend", "allow", *traffic)]
    if input_filter.tool == "firewalld":
        zones = [each.removeprefix("filter_IN_") for each in answer.chains if each.startswith("filter_IN_")]
        zone = [f"--zone={each}" for each in zones if not each.startswith("policy_")][:1]
        rich = f"rule priority=-1 family=ipv{address.version} source address={subnet} port port={first}-{last}"
        add = ["firewall-cmd", *zone, f"--add-rich-rule={rich} protocol=tcp accept"]
        return [shell(*add), shell(*add, "--permanent")]
    source = ["ip" if address.version == 4 else "ip6", "saddr", subnet]
    traffic = ["iifname", f'"{name}"', *source, "tcp", "dport", f"{first}-{last}"]
    return [shell("nft", "insert", "rule", *input_filter.table.split(), input_filter.entry, *traffic, "accept")]
