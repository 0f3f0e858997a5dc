"""Ties what a vendor's tool says of all its cards to one network interface."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.machine.pci import card_of


class CardAnswer(NamedTuple):
    address: str | None  # on the PCI bus: the card's function, or a bridge of its own above that
    port: str | None  # as the tool names it
    fields: Mapping[str, Any]


def answer_for(answers: Fact[list[CardAnswer]], places: Sequence[str]) -> Fact[dict[str, Any]]:
    """Return the answer for the card at `places`, the PCI path to an interface.

    Answers that cannot be told apart count only if they agree.
    """
    if not answers.known:
        return answers.map(lambda _: {})
    own, origin = answers.value, answers.origin
    if places and all(each.address for each in own):
        listed = {card_of(each.address or "") for each in own}
        card = next((card_of(place) for place in reversed(places) if card_of(place) in listed), None)
        own = [each for each in own if card_of(each.address or "") == card]
        if not own:
            return Unknown(origin, "the tool does not list this card")
        origin = f"{origin}, NIC {own[0].address}"
    if any(each.fields != own[0].fields for each in own):
        return Unknown(origin, "its ports differ, and it does not say which is this one")
    return Known({**own[0].fields, "tool_ports": [each.port for each in own if each.port]}, origin)
