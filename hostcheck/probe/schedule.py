"""Decides which NICs test each other. The number of rounds does not depend on the number of hosts."""

from collections.abc import Iterator, Sequence

from hostcheck.rules.views.fabric.probed import ProbedNic

Pair = tuple[ProbedNic, ProbedNic]  # the sender and the receiver
_INCAST_GROUP = 3


def paths_to_test(rails: Sequence[Sequence[ProbedNic]], crosses_rails: bool) -> list[Pair]:
    """Pair each NIC, both ways, with the same rail of four neighbours and a distant host, and with two other rails.

    Neighbours in the list of hosts usually share a leaf switch, and the distant host is behind a spine.
    """
    pairs: list[Pair] = []
    for number, nics in enumerate(rails):
        next_rail = {nic.host: nic for nic in rails[(number + 1) % len(rails)]}
        for place, nic in enumerate(nics):
            partners = [nics[(place + offset) % len(nics)] for offset in (1, 2, len(nics) // 2)]
            if crosses_rails and partners[0].host in next_rail:
                partners.append(next_rail[partners[0].host])
            for partner in partners:
                if partner.host != nic.host and partner.is_roce == nic.is_roce:
                    pairs += [(nic, partner), (partner, nic)]
    return list(dict.fromkeys(pairs))


def bandwidth_rounds(nics: Sequence[ProbedNic]) -> Iterator[list[Pair]]:
    """Yield rounds of disjoint pairs in which every NIC of one rail sends and receives."""
    rounds = [list(zip(nics[::2], nics[1::2], strict=False))]
    if len(nics) % 2 and len(nics) > 1:
        rounds.append([(nics[-1], nics[-2])])
    for pairs in filter(None, rounds):
        yield pairs
        yield [(receiver, sender) for sender, receiver in pairs]


def incast_rounds(nics: Sequence[ProbedNic]) -> Iterator[list[tuple[list[ProbedNic], ProbedNic]]]:
    """Yield rounds of senders and their receiver, in which every NIC of one rail receives once."""
    count = len(nics) // _INCAST_GROUP
    groups = [nics[len(nics) * part // count : len(nics) * (part + 1) // count] for part in range(count)]
    for turn in range(max(map(len, groups), default=0)):
        yield [([*group[:turn], *group[turn + 1 :]], group[turn]) for group in groups if turn < len(group)]
