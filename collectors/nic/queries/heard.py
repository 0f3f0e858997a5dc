"""What hostcheck's own listener has heard over LLDP on an interface, and still holds."""

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.sources.query import Query
from hostcheck.collectors.sources.shelf import Shelf, now

if TYPE_CHECKING:
    from hostcheck.collectors.nic.lldp_frame import Announcement

_MOST_SENDERS = 4


class _Heard(NamedTuple):
    sender: str
    until: float
    text: str


def note(shelf: Shelf, interface: str, announcements: "list[Announcement]") -> None:
    """They are given in the order in which they came."""
    standing = _standing(shelf, interface)
    for new in announcements:
        others = [each for each in standing if each.sender != new.sender]
        standing = [_Heard(new.sender, now() + new.seconds, new.text), *others] if new.seconds else others
    shelf.keep(f"lldp {interface}", standing[:_MOST_SENDERS])


def ask(shelf: Shelf, interface: str) -> str:
    """As lldpctl's text. The newest comes first, so a cable that was moved shows its new switch at once."""
    return "".join(each.text for each in _standing(shelf, interface))


def _standing(shelf: Shelf, interface: str) -> list[_Heard]:
    with contextlib.suppress(*BAD_JSON):
        kept = shelf.recall(f"lldp {interface}")
        return [_Heard(str(sender), until, str(text)) for sender, until, text in kept if until > now()]
    return []


HEARD = Query("lldp", ask, takes_shelf=True)
