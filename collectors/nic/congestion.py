"""The RDMA driver's side of the lossless chain: a forced traffic class, and ECN."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.nic.card_answers import answer_for
from hostcheck.collectors.nic.drivers import driver_of
from hostcheck.collectors.nic.netdev import Netdev, Netdevs, ethernet_ports
from hostcheck.collectors.nic.rdma_records import RdmaDevice, RdmaDevices
from hostcheck.collectors.sources.base import Source


class Congestion(NamedTuple):
    forced_class: Fact[int | None]
    has_class_rules: bool  # per-address rules may give a connection another class
    reacts: Mapping[int, Fact[bool]]  # by priority
    notifies: Mapping[int, Fact[bool]]  # on for every priority if it is on for one
    cnp_dscp: Fact[int]
    cnp_priority: Fact[int]
    class_file: str | None
    reacts_files: Mapping[int, str]  # what switches it, by priority; empty where only a tool does
    notifies_files: Mapping[int, str]
    apply_file: str | None


def read_congestion(source: Source, rdma: Fact[RdmaDevices], netdevs: Netdevs) -> Mapping[tuple[str, str], Congestion]:
    """Return the settings by RDMA device and physical netdev.

    Virtual functions share a port, but each has its own traffic class.
    """
    return {
        (device.name, netdev.name): _read_port(source, device, port.number, netdev)
        for device, port, netdev in ethernet_ports(rdma, netdevs)
    }


def _read_port(source: Source, device: RdmaDevice, port: int, netdev: Netdev) -> Congestion:
    driver = driver_of(device.driver)
    hidden = Unknown(f"ECN state of {device.name}", driver.ecn_hint)

    def path(template: str, priority: int = 0) -> str:
        return template.format(rdma=device.name, port=port, netdev=netdev.name, bdf=netdev.bdf, priority=priority)

    def switches(template: str | None, is_port_wide: bool = False) -> Mapping[int, Fact[bool]]:
        if driver.ecn_tool:
            state = answer_for(source.tool(driver.ecn_tool), netdev.places).map(lambda card: bool(card["is_on"]))
            return dict.fromkeys(range(8), state if state.known else hidden)
        if template is None or not source.exists(path(template)).or_none():
            return dict.fromkeys(range(8), hidden)
        found: dict[int, Fact[bool]] = {}
        for priority in range(8):
            found[priority] = source.number(path(template, priority), 0).map(bool)
            # Each read is a firmware command.
            if is_port_wide and found[priority].or_none():
                return dict.fromkeys(range(8), found[priority])
        return found

    def files(template: str | None) -> Mapping[int, str]:
        return {priority: path(template, priority) for priority in range(8)} if template else {}

    def number(templates: tuple[str, ...]) -> Fact[int]:
        found = (source.number(path(template), 0) for template in templates)
        return next((fact for fact in found if fact.known), hidden)

    override: Fact[str] = Known("", device.name)
    if driver.class_override:
        override = source.text(path(driver.class_override)).if_absent("")
    return Congestion(
        forced_class=override.map(_global_class),
        has_class_rules=bool(re.search(r"_ip6?=", override.assuming(""))),
        reacts=switches(driver.ecn_reacts),
        notifies=switches(driver.ecn_notifies, is_port_wide=True),
        cnp_dscp=number(driver.cnp_dscp),
        cnp_priority=number(driver.cnp_priority),
        class_file=driver.class_override and path(driver.class_override),
        reacts_files=files(driver.ecn_reacts),
        notifies_files=files(driver.ecn_notifies),
        apply_file=driver.ecn_apply and path(driver.ecn_apply),
    )


def _global_class(text: str) -> int | None:
    if text.strip("\0\n ") and "tclass=" not in text:
        raise ValueError(text)
    match = re.search(r"Global tclass=(\d+)", text)
    return range(256)[int(match[1])] if match else None
