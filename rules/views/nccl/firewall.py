"""What an input filter does with the new TCP connections of a job's other hosts."""

import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from hostcheck.collectors.nic.firewall.records import FirewallRule, InputFilter, Match

Address = ipaddress.IPv4Interface | ipaddress.IPv6Interface

_MOST_CASES, _MOST_JUMPS = 4096, 32
_HARMLESS_SHARE = 0.01  # of the ports. A rank listens on dozens, so a job soon meets more than that
_TCP = ("tcp", "6")


class Passage(NamedTuple):
    is_open: bool | None  # None: that cannot be told
    why: str = ""  # the rule that drops, or the doubt
    chains: tuple[str, ...] = ()  # those that a dropped packet went through


class _Narrowed(NamedTuple):
    """A firewall rule as it applies to one interface, so that only the peer and the port remain to be matched."""

    rule: FirewallRule
    is_doubtful: bool
    spans: tuple[tuple[str, list[range], bool], ...]  # "source" or "port", its values, and whether it is negated


class _Fate(NamedTuple):
    """The outcomes that one packet may have."""

    ends: dict[str, str]  # by "accept", "drop" and "return", the rule that may decide so
    doubts: list[str]
    chains: list[str]


def passage(input_filter: InputFilter, interface: str, address: Address, ports: range) -> Passage:
    """Say whether the peers get through. They are the address's subnet, or any host if that has no room for one."""
    if f"ipv{address.version}" not in input_filter.families:
        return Passage(True)
    network = address.network
    peers = range(int(network[0]), int(network[-1]) + 1) if has_subnet(address) else range(1 << address.max_prefixlen)
    chains = {}
    for name, rules in input_filter.chains.items():
        chains[name] = [narrowed for rule in rules for narrowed in _narrow(rule, interface, address, ports)]
    spans = [span for rules in chains.values() for rule in rules for span in rule.spans]
    own = range(int(address.ip), int(address.ip) + 1)
    sources = _pieces(peers, [own, *(each for field, values, _ in spans if field == "source" for each in values)])
    port_pieces = _pieces(ports, [each for field, values, _ in spans if field == "port" for each in values])
    if len(sources) * len(port_pieces) > _MOST_CASES:
        return Passage(None, "it has too many rules")
    answers = [(each, _for_peer(input_filter, chains, each.start, port_pieces)) for each in sources if each != own]
    if all(answer.is_open is False for _, answer in answers):
        return max(answers, key=lambda pair: _size(pair[0]))[1]
    admitted = sum(_size(each) for each, answer in answers if answer.is_open)
    if admitted * 2 > _size(peers):  # a few barred addresses are no job's
        return Passage(True)
    doubt = next((answer.why for _, answer in answers if answer.is_open is None), None)
    return Passage(None, doubt or "it allows only some addresses, which may or may not be the other hosts")


def has_subnet(address: Address) -> bool:
    """True if the subnet has room for peers. With a longer prefix, as on routed links, they are elsewhere."""
    return address.network.num_addresses > 4


def _size(span: range) -> int:
    return span.stop - span.start  # len() fails on an IPv6 subnet


def _pieces(whole: range, spans: Sequence[range]) -> list[range]:
    """Split the range into pieces, so that each rule treats all of a piece the same way."""
    cuts = {whole.start, whole.stop, *(end for span in spans for end in (span.start, span.stop) if end in whole)}
    return [range(*ends) for ends in pairwise(sorted(cuts))]


def _for_peer(input_filter: InputFilter, chains: dict[str, list[_Narrowed]], peer: int, ports: list[range]) -> Passage:
    fates = []
    for piece in ports:
        fate = _Fate({}, [], [])
        fate.ends.update(_run(chains, input_filter.entry, {"source": peer, "port": piece.start}, fate, {}, 0))
        if fate.ends.pop("return", None) is not None:
            fate.ends.setdefault(input_filter.policy.verdict, input_filter.policy.text)
        fates.append((len(piece), fate))
    harmless = sum(map(len, ports)) * _HARMLESS_SHARE
    dropped = [(size, fate) for size, fate in fates if fate.ends.keys() == {"drop"}]
    if sum(size for size, _ in dropped) > harmless:
        _, fate = max(dropped, key=lambda pair: pair[0])
        return Passage(False, fate.ends["drop"], tuple(fate.chains))
    doubtful = [(size, fate) for size, fate in fates if len(fate.ends) > 1]
    if sum(size for size, _ in doubtful) > harmless:
        return Passage(None, f"this part of its rules is not understood: {doubtful[0][1].doubts[0]}")
    return Passage(True)


def _is_within(value: int, spans: Iterable[range]) -> bool:
    return any(value in span for span in spans)


def _run(
    chains: dict[str, list[_Narrowed]],
    name: str,
    packet: dict[str, int],
    fate: _Fate,
    done: dict[str, dict[str, str]],
    depth: int,
) -> dict[str, str]:
    """Find the ways in which one chain may end. A rule that is not understood may either match or be passed."""
    if name not in chains or depth > _MOST_JUMPS:
        fate.doubts.append(f"a jump to {name}")
        return dict.fromkeys(("accept", "drop", "return"), name)
    if name in done:
        return done[name]
    fate.chains.append(name)
    ends = done[name] = {}
    for rule, is_doubtful, spans in chains[name]:
        if any(_is_within(packet[field], values) == is_negated for field, values, is_negated in spans):
            continue
        if rule.verdict in ("jump", "goto"):
            own = dict(_run(chains, rule.target, packet, fate, done, depth + 1))
        else:
            own = dict.fromkeys(("accept", "drop") if rule.verdict == "?" else (rule.verdict,), rule.text)
        comes_back = rule.verdict == "jump" and own.pop("return", None) is not None
        if own and (is_doubtful or rule.verdict == "?"):
            fate.doubts.append(rule.text)
        ends |= own
        if not (comes_back or is_doubtful or rule.verdict == "?"):
            return ends
    ends["return"] = name
    return ends


def _narrow(rule: FirewallRule, interface: str, address: Address, ports: range) -> Iterator[_Narrowed]:
    """Narrow a rule to one interface. Return nothing if none of the job's packets can match it."""
    spans, is_doubtful = [], False
    for match in rule.matches:
        try:
            if match.field in ("source", "port"):
                spans.append((str(match.field), _spans(match, address), match.is_negated))
            elif _holds(match, interface, address, ports) == match.is_negated:
                return
        except ValueError:
            is_doubtful = True
    yield _Narrowed(rule, is_doubtful, tuple(spans))


def _holds(match: Match, interface: str, address: Address, ports: range) -> bool:
    """Raises ValueError for what is not understood."""
    if match.field == "interface":
        if any(value.isdecimal() for value in match.values):
            raise ValueError("an interface is given by its index")
        return any(fnmatchcase(interface, value) for value in match.values)
    if match.field == "destination":
        return any(int(address.ip) in span for span in _spans(match, address))
    if match.field == "source-port":
        return any(ports[len(ports) // 2] in span for span in _spans(match, address))
    ours = {"protocol": _TCP, "family": (f"ipv{address.version}",), "state": ("new",), "kind": ("local",)}
    if match.field not in ours:
        raise ValueError("not understood")
    return any(value in ours[match.field] for value in match.values)


def _spans(match: Match, address: Address) -> list[range]:
    if match.field in ("port", "source-port"):
        # Named ports are all far below the kernel's ephemeral range.
        ends = (value.replace(" ", "").split("-") for value in match.values if not value[:1].isalpha())
        return [range(int(each[0]), int(each[-1]) + 1) for each in ends]
    spans = []
    for value in match.values:
        networks = [ipaddress.ip_network(each.strip(), strict=False) for each in value.split("-")]
        if networks[0].version == address.version:
            spans.append(range(int(networks[0][0]), int(networks[-1][-1]) + 1))
    return spans
