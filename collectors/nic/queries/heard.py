"""Stores the LLDP announcements that hostcheck's own listener has heard, until they expire."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.sources.answer_cache import AnswerCache, now
from hostcheck.collectors.sources.query import Query

if TYPE_CHECKING:
    from hostcheck.collectors.nic.lldp_frame import Announcement

_INTERFACES = Path("/sys/class/net")
_MOST_SENDERS = 4


class _Heard(NamedTuple):
    sender: str
    until: float
    text: str
    connection: int | None = None  # see `connection_number`


def note(answer_cache: AnswerCache, interface: str, announcements: "list[Announcement]") -> None:
    """Store announcements, which are given in the order in which they came."""
    standing, connection = _standing(answer_cache, interface), connection_number(interface)
    for new in announcements:
        others = [each for each in standing if each.sender != new.sender]
        standing = [_Heard(new.sender, now() + new.seconds, new.text, connection), *others] if new.seconds else others
    answer_cache.keep(f"lldp {interface}", standing[:_MOST_SENDERS])


def ask(answer_cache: AnswerCache, interface: str) -> str:
    """Return what was heard, as lldpctl's text, with the newest sender first."""
    return "".join(each.text for each in _standing(answer_cache, interface))


def connection_number(interface: str) -> int | None:
    """Return a number that rises each time the link comes up, since the cable may then lead to another switch.

    It stays the same when the link goes down, so that the finding for a port that is down can name its switch.
    """
    folder = _INTERFACES / interface
    try:
        drops = int((folder / "carrier_down_count").read_text())
    except (OSError, ValueError):
        return None
    try:
        return drops + int((folder / "carrier").read_text())
    except (OSError, ValueError):  # An interface that is switched off shows no carrier.
        return drops


def _standing(answer_cache: AnswerCache, interface: str) -> list[_Heard]:
    with contextlib.suppress(*BAD_JSON):
        kept = [_Heard(*fields) for fields in answer_cache.recall(f"lldp {interface}")]
        current = (None, connection_number(interface))
        return [
            heard._replace(text=str(heard.text))
            for heard in kept
            if heard.until > now() and heard.connection in current
        ]
    return []


HEARD = Query("lldp", ask, takes_answer_cache=True)
