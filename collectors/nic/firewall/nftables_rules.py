"""Parses one rule in nft's language. A part that is not understood makes the rule's effect uncertain."""

import re
from collections.abc import Iterator, Mapping, Sequence

from hostcheck.collectors.nic.firewall.records import NEVER, NOT_UNDERSTOOD, Field, FirewallRule, Match, Verdict

Sets = Mapping[str, Sequence[str] | None]  # their elements by name; None where packets fill the set

_SELECTORS: Mapping[str, Field] = {
    r"(?:meta )?iif(?:name)?": "interface",
    r"ip6? saddr": "source",
    r"ip6? daddr": "destination",
    r"ip protocol|ip6 nexthdr|meta l4proto": "protocol",
    r"meta nfproto": "family",
    r"(?:tcp|th) dport": "port",
    r"(?:tcp|th) sport": "source-port",
    r"ct state": "state",
    r"fib daddr type": "kind",
}
_LIST = r"[^\s,{}]+(?:, ?[^\s,{}]+)*"
_VALUE = rf"(?:(?P<operator>[!=<>]=|[<>]|ne|eq|vmap) )?(?P<value>\{{[^{{}}]*\}}|{_LIST})(?= (?!\. )|$)"
_VERDICT = r"(accept|drop|reject|return|queue|continue|jump|goto)\b ?([\w./-]*)"
_VERDICTS: Mapping[str, Verdict] = {
    "accept": "accept",
    "drop": "drop",
    "reject": "drop",
    "return": "return",
    "jump": "jump",
    "goto": "goto",
    "queue": "?",
}
_WITHOUT_EFFECT = (
    r"counter(?: packets \d+ bytes \d+| name \S+)?\b|log(?: (?:prefix|level|group|flags) (?:\"[^\"]*\"|\S+))*(?= |$)"
    r"|xt (?:match \"?comment|target \"?(?:NF)?LOG)\"?|# xt_(?:comment|LOG)\b|(?:meta )?pkttype (?:host|unicast)"
)
_NOT_OURS = (
    r"(?:udp|udplite|icmp|icmpv6|igmp|sctp|dccp|ah|esp) \w|ct status dnat|(?:meta )?pkttype (?:\{ )?(?:broad|multi)cast"
)
_FLAGS = r"(?:fin|syn|rst|psh|ack|urg|ecn|cwr|0x0)"
_FLAG_LIST = rf"\(? ?{_FLAGS}(?: ?[|,] ?{_FLAGS})*(?: ?\))?"
_TCP_FLAGS = rf"tcp flags (?:& ?({_FLAG_LIST}) )?(?:([!=]=) )?({_FLAG_LIST})(?: / ({_FLAG_LIST}))?"
_INEQUALITIES = {">": (1, None), ">=": (0, None), "<": (None, -1), "<=": (None, 0)}


def parse_rule(text: str, sets: Sets) -> Iterator[FirewallRule]:
    """Yield the rules in a statement: several for a map of verdicts, and none if it decides nothing."""
    matches: list[Match] = []
    rest = re.sub(r'xt target "?REJECT"?|# xt_REJECT', "reject", text)
    while rest := rest.lstrip():
        if re.match(_NOT_OURS, rest):
            return
        if found := re.match(_VERDICT, rest):
            yield from _decision(matches, found, text)
            return
        field, selected = _selector(rest)
        if selected and selected["operator"] == "vmap":
            yield from _mapped((*matches, *_implied(rest)), field, _elements(selected["value"], sets), text)
            return
        if selected:
            found = selected
            matches += [*_implied(rest), _match(field, selected["operator"], _elements(selected["value"], sets))]
        elif found := re.match(_TCP_FLAGS, rest):
            if not _holds_for_syn(found):
                matches.append(NEVER)
        elif re.match(r"vmap\b|xt target", rest) and not re.match(_WITHOUT_EFFECT, rest):
            yield FirewallRule(tuple(matches), "?", text)
            return
        elif not (found := re.match(_WITHOUT_EFFECT, rest)):
            found = re.match(r'\{[^}]*\}|"[^"]*"|(?:\. \S+ )?\S+', rest)
            matches.append(NOT_UNDERSTOOD)
        rest = rest[found.end() :] if found else ""


def _selector(text: str) -> tuple[Field, re.Match[str] | None]:
    for pattern, field in _SELECTORS.items():
        if (found := re.match(rf"(?:{pattern}) {_VALUE}", text)) and found["value"] not in (".", "&", "and", "map"):
            return field, found
    return "?", None


def _implied(text: str) -> list[Match]:
    family = {"ip": "ipv4", "ip6": "ipv6"}.get(text.partition(" ")[0])
    return [Match("family", (family,))] if family else []


def _elements(value: str, sets: Sets) -> Sequence[str] | None:
    if value.startswith("@"):
        return sets.get(value[1:])
    return split_elements(value)


def split_elements(text: str) -> list[str]:
    elements = (re.sub(r" (?:timeout|expires|counter)\b.*", "", each) for each in text.strip("{ }").split(","))
    return [each.strip().replace('"', "") for each in elements if each.strip()]


def _match(field: Field, operator: str | None, values: Sequence[str] | None) -> Match:
    if values is None or any(value.startswith("$") for value in values):
        return NOT_UNDERSTOOD
    if operator in _INEQUALITIES:
        if field not in ("port", "source-port") or not values or not values[0].isdecimal():
            return NOT_UNDERSTOOD
        above, below = _INEQUALITIES[operator]
        first = 0 if above is None else int(values[0]) + above
        last = 65535 if below is None else int(values[0]) + below
        return Match(field, (f"{first}-{last}",))
    return Match(field, tuple(values), operator in ("!=", "ne"))


def _decision(matches: Sequence[Match], found: re.Match[str], text: str) -> Iterator[FirewallRule]:
    if found[1] != "continue":
        yield FirewallRule(tuple(matches), _VERDICTS[found[1]], text, found[2] if found[1] in ("jump", "goto") else "")


def _mapped(
    matches: Sequence[Match], field: Field, elements: Sequence[str] | None, text: str
) -> Iterator[FirewallRule]:
    for element in ["not known"] if elements is None else elements:
        key, _, verdict = element.rpartition(":")
        if found := re.match(_VERDICT, verdict.strip()):
            yield from _decision((*matches, _match(field, None, [key.strip()])), found, text)
        else:
            yield FirewallRule(tuple(matches), "?", text)


def _holds_for_syn(found: re.Match[str]) -> bool:
    """Return whether a test of TCP flags matches a connection's first packet, which has only SYN."""
    mask, operator, wanted = found[1] or found[4], found[2], set(re.findall("[a-z]{3}", found[3]))
    if not mask and not operator:
        return "syn" in wanted
    flags = {"syn"} if not mask or "syn" in mask else set()
    return (flags == wanted) == (operator != "!=")
