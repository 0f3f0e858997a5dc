"""Input filters, whichever tool set them up."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

# "kind" is that of the destination address: local, broadcast and so on.
Field = Literal["interface", "source", "destination", "kind", "family", "protocol", "port", "source-port", "state", "?"]
Verdict = Literal["accept", "drop", "return", "jump", "goto", "?"]


class Match(NamedTuple):
    """A test that a packet's field has one of the values. Addresses and ports may be ranges, written `first-last`."""

    field: Field
    values: tuple[str, ...] = ()
    is_negated: bool = False


NOT_UNDERSTOOD = Match("?")
NEVER = Match("protocol")


class FirewallRule(NamedTuple):
    matches: tuple[Match, ...]
    verdict: Verdict
    text: str  # for people
    target: str = ""  # the chain of a jump or goto


class InputFilter(NamedTuple):
    """One way in. A packet must pass every filter that the host has for its family."""

    tool: Literal["ufw", "firewalld", "nftables"]
    origin: str
    families: tuple[str, ...]  # "ipv4", "ipv6"
    chains: Mapping[str, Sequence[FirewallRule]]
    entry: str  # the chain at which packets begin
    policy: FirewallRule  # for a packet that no rule decides on
    table: str = ""  # as nft names it: "inet filter"
    is_in_force: bool = True  # false: it is stopped, and starts at the next boot
