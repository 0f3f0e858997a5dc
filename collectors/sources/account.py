"""Records which of the texts given to `--from` were read, and which were not."""

import json
from typing import Any, NamedTuple

from hostcheck.collectors.sources.base import Source

PATH = "/input.json"


class Read(NamedTuple):
    file: str
    command: str


class Unread(NamedTuple):
    """A file or a part of one that was not understood, or is missing from it."""

    file: str
    why: str
    excerpt: str = ""  # its first line


class InputAccount(NamedTuple):
    """What was read of the input and what was not. It is empty for a live host and for a capture of one."""

    read: tuple[Read, ...] = ()
    unread: tuple[Unread, ...] = ()
    left_aside: tuple[Unread, ...] = ()  # understood, and of no use to any rule

    @property
    def is_partial(self) -> bool:
        """Some of the input was not understood, or was cut."""
        return bool(self.unread)

    def to_json(self) -> str:
        return json.dumps(self._asdict())


def read_account(source: Source) -> InputAccount:
    if source.live:
        return InputAccount()
    text = source.unrecorded().text(PATH)
    if not text.known:
        return InputAccount()
    source.text(PATH, keep=_without_users_words)  # A snapshot must show that its input was incomplete.
    damaged = InputAccount(unread=(Unread(PATH[1:], "it is damaged"),))
    return text.map_json(_parse).assuming(damaged)


def _parse(text: str) -> InputAccount:
    try:
        fields: Any = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deep") from None
    return InputAccount(
        tuple(Read(*map(str, each)) for each in fields["read"]),
        tuple(Unread(*map(str, each)) for each in fields["unread"]),
        tuple(Unread(*map(str, each)) for each in fields["left_aside"]),
    )


def _without_users_words(text: str) -> str:
    """Remove file names and unread lines from the account. They may hold anything, so no mask could clean them."""
    try:
        account = _parse(text)
    except (LookupError, TypeError):
        raise ValueError("it is no account") from None
    file = "the snapshot's input"
    return InputAccount(
        tuple(Read(file, each.command) for each in account.read),
        tuple(Unread(file, each.why) for each in account.unread),
        tuple(Unread(file, each.why) for each in account.left_aside),
    ).to_json()
