"""firewalld's permanent configuration, as chains with the names that it gives them itself."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.nic.firewall.records import NOT_UNDERSTOOD, Field, FirewallRule, InputFilter, Match, Verdict
from hostcheck.collectors.sources.base import Source, keep_lines
from hostcheck.collectors.sources.xml import parse_xml

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

FOLDER, _PACKAGED = "/etc/firewalld", "/usr/lib/firewalld"
_ENTRY = "filter_INPUT"
# By folder, how NetworkManager's profiles there name their interface and their zone.
_PROFILES = {
    "/etc/NetworkManager/system-connections": ("interface-name=", "zone="),
    "/etc/sysconfig/network-scripts": ("DEVICE=", "ZONE="),
}
_ACTIONS: dict[str, Verdict] = {"accept": "accept", "drop": "drop", "reject": "drop"}
_MAX_INCLUDES = 8


def read_filters(source: Source, is_in_force: bool) -> tuple[InputFilter, ...]:
    """Return the input filters of firewalld's config. Raises Unseen or ValueError."""
    settings = source.text(f"{FOLDER}/firewalld.conf", keep_lines("DefaultZone", "AllowZoneDrifting")).if_absent("")
    default = [*re.findall(r"DefaultZone\s*=\s*(\S+)", settings.value)[-1:], "public"][0]
    drifts = re.search(r"(?i)AllowZoneDrifting\s*=\s*(yes|true)", settings.value) is not None
    assigned = list(_zones_of_profiles(source))
    names = [*_own_files(source, "zones"), *(zone for _, zone in assigned), default]
    zones = {name: _definition(source, "zones", name) for name in dict.fromkeys(names)}
    chains = {f"filter_IN_{name}": list(_zone_rules(source, name, zone)) for name, zone in zones.items()}

    def to_zone(name: str, *matches: Match, may_drift: bool = False) -> Iterator[FirewallRule]:
        yield FirewallRule(matches, "jump", f"zone {name}", f"filter_IN_{name}")
        target = zones[name].get("target", "default")
        if target != "default" or not may_drift:
            yield FirewallRule(
                matches, "accept" if target == "ACCEPT" else "drop", f"no rule of zone {name} admits them"
            )

    entry = list(_beyond_zones(source))
    for name in sorted(zones):
        for element in zones[name].findall("source"):
            entry += to_zone(name, _address("source", element), may_drift=drifts)
    bound = [(Match("interface", (_name(each),)), name) for name in zones for each in zones[name].findall("interface")]
    for match, name in (*assigned, *bound):
        entry += to_zone(name, match)
    to_default, policy = to_zone(default)
    chains[_ENTRY] = [*entry, to_default]
    return (InputFilter("firewalld", FOLDER, ("ipv4", "ipv6"), chains, _ENTRY, policy, is_in_force=is_in_force),)


def _own_files(source: Source, kind: str) -> list[str]:
    names = source.listing(f"{FOLDER}/{kind}", lambda name: name.endswith(".xml")).if_absent([]).value
    return [name.removesuffix(".xml") for name in names]


def _xml(source: Source, path: str) -> Fact[str]:
    return source.text(path, lambda text: re.sub(r"(?s)<!--.*?-->|<(short|description)>.*?</\1>", "", text))


def _definition(source: Source, kind: str, name: str) -> "Element":
    own = _xml(source, f"{FOLDER}/{kind}/{name}.xml")
    return parse_xml((_xml(source, f"{_PACKAGED}/{kind}/{name}.xml") if own.absent else own).value)


def _name(element: "Element") -> str:
    return re.sub(r"\+$", "*", element.get("name", ""))


def _zones_of_profiles(source: Source) -> Iterator[tuple[Match, str]]:
    """Yield each network profile's interface and zone.

    Only those two lines are kept, since a profile may hold passwords.
    """
    for folder, keys in _PROFILES.items():
        for file in source.listing(folder, lambda name: "ifcfg-" in name or ".nmc" in name).if_absent([]).value:
            lines = source.text(f"{folder}/{file}", keep_lines(*keys)).value
            interface, zone = ("".join(re.findall(rf"{key}[\"']?([^\s\"']*)", lines)[:1]) for key in keys)
            if zone:
                yield Match("interface", (interface,)) if interface else NOT_UNDERSTOOD, zone


def _beyond_zones(source: Source) -> Iterator[FirewallRule]:
    """Yield a rule of unknown effect for direct rules and policies about the host, which may admit or drop anything."""
    if "INPUT" in _xml(source, f"{FOLDER}/direct.xml").if_absent("").value:
        yield FirewallRule((), "?", f"the direct rules in {FOLDER}/direct.xml")
    for name in _own_files(source, "policies"):
        zones = _definition(source, "policies", name).findall("egress-zone")
        if name != "allow-host-ipv6" and "HOST" in map(_name, zones):
            yield FirewallRule((), "?", f"the policy {name}")


def _zone_rules(source: Source, name: str, zone: "Element") -> Iterator[FirewallRule]:
    """Return a zone's rules in order.

    Rich rules with a negative priority come first, then those that deny, then those that admit.
    """
    ranked: list[tuple[int, bool, FirewallRule]] = []
    for element in zone:
        if element.tag != "rule":
            for matches in _admitted(source, element):
                ranked.append((0, True, FirewallRule(matches, "accept", f"a {element.tag} of zone {name}")))
            continue
        for verdict in (_ACTIONS[child.tag] for child in element if child.tag in _ACTIONS):
            for matches in _rich_matches(source, element):
                rule = FirewallRule(matches, verdict, f"a rich rule of zone {name}")
                ranked.append((int(element.get("priority", 0)), verdict == "accept", rule))
    return (rule for *_, rule in sorted(ranked, key=lambda each: each[:2]))


def _rich_matches(source: Source, rule: "Element") -> Iterator[tuple[Match, ...]]:
    common = [Match("family", (family,))] if (family := rule.get("family")) else []
    common += [_address("source", each) for each in rule.findall("source")]
    common += [_address("destination", each) for each in rule.findall("destination")]
    common += [NOT_UNDERSTOOD for action in _ACTIONS if rule.find(f"{action}/limit") is not None]
    traffic = [each for each in rule if each.tag not in ("source", "destination", "log", "nflog", "audit", *_ACTIONS)]
    for matches in _admitted(source, traffic[0]) if traffic else [()]:
        yield (*common, *matches)


def _admitted(source: Source, element: "Element", depth: int = 0) -> Iterator[tuple[Match, ...]]:
    """Yield the matches that an element stands for. An element that is not about TCP or UDP has none."""
    if element.tag in ("port", "source-port"):
        field: Field = "port" if element.tag == "port" else "source-port"
        yield Match("protocol", (element.get("protocol", ""),)), Match(field, (element.get("port") or "0-65535",))
    elif element.tag == "protocol":
        yield (Match("protocol", (element.get("value", ""),)),)
    elif element.tag in ("service", "include") and depth < _MAX_INCLUDES:
        name = element.get("name") or element.get("service", "")
        for child in _service(source, name):
            yield from _admitted(source, child, depth + 1)


def _service(source: Source, name: str) -> "list[Element]":
    """Return a service's elements.

    A capture may lack the packaged services, but none of those covers the kernel's range of ports.
    """
    own = _xml(source, f"{FOLDER}/services/{name}.xml")
    if not own.absent:
        return list(parse_xml(own.value))
    return list(parse_xml(_xml(source, f"{_PACKAGED}/services/{name}.xml").assuming("<service/>")))


def _address(field: Field, element: "Element") -> Match:
    address, is_inverted = element.get("address"), element.get("invert", "").lower() in ("true", "yes")
    return Match(field, (address,), is_inverted) if address else NOT_UNDERSTOOD
