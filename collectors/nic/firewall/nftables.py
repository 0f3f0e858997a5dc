"""A ruleset in nft's language, as `nft list ruleset` prints it or as people write it in a file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hostcheck.collectors.nic.firewall.nftables_rules import parse_rule, split_elements
from hostcheck.collectors.nic.firewall.records import FirewallRule, InputFilter

_FAMILIES = {"ip": ("ipv4",), "ip6": ("ipv6",), "inet": ("ipv4", "ipv6"), "arp": (), "bridge": (), "netdev": ()}
_TABLE = rf"(?:({'|'.join(_FAMILIES)}) )?([\w./-]+)"
_COMMAND = rf"(?:(add|create|insert|flush|delete|destroy) )?(table|chain|rule|set|map|element) {_TABLE} ?(.*)"


class _Table(NamedTuple):
    chains: dict[str, list[str]]  # their statements
    sets: dict[str, list[str] | None]
    flags: list[str]


def parse_ruleset(text: str, origin: str) -> tuple[InputFilter, ...]:
    """Parse a ruleset that has no comments, includes or variables left. Raises ValueError."""
    tables: dict[str, _Table] = {}
    for statement in statements(text):
        if statement == "flush ruleset":
            tables.clear()
        elif command := re.fullmatch(_COMMAND, statement, re.DOTALL):
            action, kind, family, name, rest = command.groups()
            _apply(tables, action or "add", kind, f"{family or 'ip'} {name}", rest)
        else:
            raise ValueError(f"not understood: {statement[:80]}")
    return tuple(each for name, table in tables.items() for each in _filters(name, table, origin))


def statements(text: str) -> Iterator[str]:
    """Yield the top-level statements, each with its content in braces."""
    depth = start = 0
    for mark in re.finditer(r'"[^"\n]*"|[{};\n]', f"{text}\n"):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth == 0 and mark[0] in ";\n":
            if statement := re.sub(r"[ \t\r]+", " ", text[start : mark.start()]).strip():
                yield statement
            start = mark.end()
    if depth:
        raise ValueError("its braces do not match")


def _body(text: str) -> list[str]:
    return list(statements(text.partition("{")[2].rpartition("}")[0]))


def _apply(tables: dict[str, _Table], action: str, kind: str, name: str, rest: str) -> None:
    if action in ("flush", "delete", "destroy"):
        if kind != "table":
            raise ValueError(f"not understood: {action} {kind}")
        if action != "flush":
            tables.pop(name, None)
        for chain in tables[name].chains.values() if name in tables else ():
            chain[:] = [each for each in chain if each.startswith(("type ", "policy "))]
        return
    table = tables.setdefault(name, _Table({}, {}, []))
    for statement in _body(rest) if kind == "table" else [f"{kind} {rest}"]:
        _add(table, statement, is_first=action == "insert")


def _add(table: _Table, statement: str, is_first: bool) -> None:
    kind, name, rest = re.findall(r"(?s)(\w*) ?([\w./-]*) ?(.*)", statement)[0]
    if kind == "flags":
        table.flags.append(name + rest)
    elif kind == "chain":
        table.chains.setdefault(name, []).extend(_body(rest))
    elif kind == "rule":
        rules = table.chains[name]
        rules.insert(0 if is_first else len(rules), rest)
    elif kind in ("set", "map"):
        body = [" ".join(each.split()) for each in _body(rest)]
        listed = [each.partition("=")[2] for each in body if each.startswith("elements")]
        is_dynamic = any(each.startswith("flags") and "dynamic" in each for each in body)
        table.sets[name] = None if is_dynamic else [element for each in listed for element in split_elements(each)]
    elif kind == "element" and (elements := table.sets[name]) is not None:
        elements += split_elements(" ".join(rest.split()))


def _filters(name: str, table: _Table, origin: str) -> Iterator[InputFilter]:
    entries = [chain for chain, body in table.chains.items() if " hook input " in "\n".join(body)]
    families = _FAMILIES[name.split()[0]]
    if not entries or not families or "dormant" in "".join(table.flags):
        return
    chains = {chain: list(_rules(body, table)) for chain, body in table.chains.items()}
    for entry in entries:
        policies = [each.split()[-1] for each in table.chains[entry] if re.search(r"\bpolicy (accept|drop)$", each)]
        drops = policies[-1:] == ["drop"]
        policy = FirewallRule((), "drop" if drops else "accept", f"chain {entry} of table {name} has the policy drop")
        is_firewalld = name == "inet firewalld"
        yield InputFilter("firewalld" if is_firewalld else "nftables", origin, families, chains, entry, policy, name)


def _rules(body: list[str], table: _Table) -> Iterator[FirewallRule]:
    for statement in body:
        if not statement.startswith(("type ", "policy ", "comment ")):
            yield from parse_rule(" ".join(statement.split()), table.sets)
