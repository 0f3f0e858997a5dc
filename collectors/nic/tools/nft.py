"""`nft list ruleset`.

table inet filter {
    chain input {
        type filter hook input priority filter; policy drop;
        tcp dport 22 accept
    }
}
"""

import re

from hostcheck.collectors.nic.firewall.records import InputFilter
from hostcheck.collectors.sources.tool import Tool

_COMMAND = "nft list ruleset"
_OF_NO_USE = r' # (?:handle|progname) .*|[ \t]comment "[^"\n]*"| prefix "[^"\n]*"| packets \d+ bytes \d+'


def keep_input_chains(listing: str) -> str:
    """Keep the chains that an incoming packet can reach, and their sets, without comments, which may name anything."""
    kept = []
    tables = re.findall(r"(?ms)^(table \w+ \S+ \{).*?\n(.*?)^\}", listing.replace("\r", ""))
    if len(tables) != len(re.findall(r"(?m)^table \w+ \S+ \{", listing)):
        raise ValueError("it is cut short")
    for heading, body in tables:
        if " hook input " in body and not re.match(r"\s*flags .*dormant", body):
            kept.append(f"{heading}\n{_reachable(re.sub(_OF_NO_USE, '', body))}}}\n")
    return "".join(kept)


def _reachable(table: str) -> str:
    blocks = re.finditer(r"(?ms)^(\s+?)(chain|set|map) (\S+) \{$.*?^\1\}\n", re.sub(r"\n\n+", "\n", table))
    texts = {("" if block[2] == "chain" else "@") + block[3]: block[0] for block in blocks}
    names = [name for name, text in texts.items() if " hook input " in text]
    seen = set(names)
    for name in names:
        used = dict.fromkeys(re.findall(r"(?:(?<=jump )|(?<=goto )|@)[\w./-]+", texts[name]))
        names += [each for each in used if each in texts and each not in seen]
        seen.update(used)
    return "".join(text for name, text in texts.items() if name in seen)


def parse_listing(listing: str) -> tuple[InputFilter, ...]:
    if not (kept := keep_input_chains(listing)):
        return ()
    from hostcheck.collectors.nic.firewall.nftables import parse_ruleset

    return parse_ruleset(kept, _COMMAND)


RULESET = Tool(
    _COMMAND,
    parse_listing,
    keep=keep_input_chains,
    free_text=r"(?s)(.+)",  # tables, chains and sets have any name
    sos=("firewall_tables/nft_-a_list_ruleset", "firewall_tables/nft_list_ruleset"),
)
