"""ufw's files, which are in the form of iptables-restore.

-A ufw-user-input -p tcp --dport 22 -s 192.0.2.0/24 -j ACCEPT
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from hostcheck.collectors.nic.firewall.records import NOT_UNDERSTOOD, Field, FirewallRule, InputFilter, Match, Verdict
from hostcheck.collectors.sources.base import Source, keep_lines

_FOLDER, _DEFAULTS = "/etc/ufw", "/etc/default/ufw"
_ENTRY = "INPUT"
_FIELDS: Mapping[str, Field] = {
    **dict.fromkeys(("-i", "--in-interface"), "interface"),
    **dict.fromkeys(("-s", "--source", "--src"), "source"),
    **dict.fromkeys(("-d", "--destination", "--dst"), "destination"),
    **dict.fromkeys(("-p", "--protocol"), "protocol"),
    **dict.fromkeys(("--dport", "--dports", "--destination-port", "--destination-ports"), "port"),
    **dict.fromkeys(("--sport", "--sports", "--source-port", "--source-ports"), "source-port"),
    **dict.fromkeys(("--ctstate", "--state"), "state"),
    "--src-range": "source",
    "--dst-range": "destination",
    "--dst-type": "kind",
}
_PLAIN_MODULES = ("tcp", "udp", "multiport", "conntrack", "state", "addrtype", "iprange", "comment")
_VERDICTS: Mapping[str, Verdict] = {"ACCEPT": "accept", "DROP": "drop", "REJECT": "drop", "RETURN": "return"}


def is_its_table(listed: InputFilter) -> bool:
    return listed.entry == _ENTRY and any(name.startswith("ufw") for name in listed.chains)


def read_filters(source: Source, listed: Sequence[InputFilter]) -> tuple[InputFilter, ...]:
    """Return ufw's input filters.

    `listed` are the kernel's, which may hold other rules too. Raises Unseen or ValueError.
    """
    settings = source.text(_DEFAULTS, keep_lines("DEFAULT_INPUT_POLICY=", "IPV6=")).value
    name = re.findall(r"DEFAULT_INPUT_POLICY=[\"']?(\w+)", settings)[-1].upper()
    policy = FirewallRule((), _VERDICTS[name], f"DEFAULT_INPUT_POLICY is {name} in {_DEFAULTS}")
    families = {"ipv4": "", "ipv6": "6"} if re.search(r"(?i)IPV6=[\"']?yes", settings) else {"ipv4": ""}
    filters = []
    for family, six in families.items():
        chains = _chains(source, six, policy)
        for table in listed:
            if is_its_table(table) and family in table.families:
                chains = _with_others(chains, table)
        filters.append(InputFilter("ufw", f"{_FOLDER}/user{six}.rules", (family,), chains, _ENTRY, policy))
    return tuple(filters)


def _chains(source: Source, six: str, policy: FirewallRule) -> dict[str, list[FirewallRule]]:
    prefix = f"ufw{six}"
    chains = {
        _ENTRY: [_jump(f"{prefix}-{stage}-input") for stage in ("before", "user", "after")],
        f"{prefix}-skip-to-policy-input": [policy],
        **{f"{prefix}-{name}": [] for name in ("before-input", "user-input", "after-input")},
    }
    for stage in ("before", "user", "after"):
        text = source.text(f"{_FOLDER}/{stage}{six}.rules", _keep_rules)
        lines = (text if stage == "user" else text.if_absent("")).value.splitlines()[1:-1]
        for line in lines:
            if line.startswith(":"):
                chains.setdefault(line[1:].split()[0], [])
                continue
            action, chain, *words = shlex.split(line)
            rules = chains.setdefault(chain, [])
            place = len(rules) if action == "-A" else int(words.pop(0)) - 1 if words[0].isdecimal() else 0
            rules[place:place] = _rule(words, line)
    return chains


def _keep_rules(text: str) -> str:
    """Keep the filter table's rules without their comments, which may name anything."""
    table = "".join(re.findall(r"(?ms)^\*filter\s*$(.*?)^COMMIT", text))
    lines = re.findall(r"(?m)^[ \t]*((?:-[AI] |:)[^\r\n]*)", table)
    kept = "".join(re.sub(r""" --(?:comment|log-prefix) ("[^"]*"|'[^']*'|\S+)""", "", line) + "\n" for line in lines)
    if "*filter" not in text:
        raise ValueError("it has no filter table")
    return f"*filter\n{kept}COMMIT\n"


def _jump(chain: str) -> FirewallRule:
    return FirewallRule((), "jump", chain, chain)


def _rule(words: list[str], line: str) -> Iterator[FirewallRule]:
    """Yield the rule in a line, or nothing if it only logs or counts."""
    matches: list[Match] = []
    is_negated = False
    while words:
        word = words.pop(0)
        if word in ("-j", "-g"):
            target = words[0]
            if target not in ("LOG", "NFLOG") and "-logging-" not in target:
                verdict = _VERDICTS.get(target, "jump" if word == "-j" else "goto")
                yield FirewallRule(tuple(matches), verdict, line, target)
            return
        if word in _FIELDS:
            matches.append(Match(_FIELDS[word], _values(_FIELDS[word], words.pop(0)), is_negated))
        elif word != "!" and not (word == "-m" and words.pop(0) in _PLAIN_MODULES):
            matches.append(NOT_UNDERSTOOD)
        is_negated = word == "!"


def _values(field: Field, text: str) -> tuple[str, ...]:
    if field == "interface":
        return (re.sub(r"\+$", "*", text),)
    if field in ("port", "source-port"):
        text = re.sub(r"(\d*):(\d*)", lambda ends: f"{ends[1] or 0}-{ends[2] or 65535}", text)
    return ("tcp",) if (field, text) == ("protocol", "all") else tuple(text.lower().split(","))


def _with_others(chains: dict[str, list[FirewallRule]], table: InputFilter) -> dict[str, list[FirewallRule]]:
    """Merge ufw's chains with the kernel's other rules.

    nft cannot show all of ufw's rules, so those from the files replace them, at the place of the first.
    """
    entry = table.chains[_ENTRY]
    first = next((place for place, rule in enumerate(entry) if rule.target.startswith("ufw")), 0)
    later = [rule for rule in entry[first:] if not rule.target.startswith("ufw")]
    others = {name: list(rules) for name, rules in table.chains.items() if not name.startswith("ufw")}
    return others | chains | {_ENTRY: [*entry[:first], *chains[_ENTRY], *later]}
