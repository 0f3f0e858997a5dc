"""`dmesg --json`, which is stored as the plain text of the same log."""

import json

from hostcheck.collectors.fact import BAD_JSON
from hostcheck.collectors.machine.tools.dmesg import DMESG
from hostcheck.collectors.sources.tool import InPaste, Tool


def as_plain_log(text: str) -> str:
    """Return one line for each record. Raises ValueError."""
    try:
        return "".join(_line(record) for record in json.loads(text)["dmesg"])
    except (*BAD_JSON, RecursionError, OverflowError):
        raise ValueError('it is not a list of records, each with a "msg"') from None


def _line(record: dict[str, object]) -> str:
    # A line break in a file's name must not begin an event of its own.
    message, time = " ".join(str(record["msg"]).split()), record.get("time")
    return f"[{time:.6f}] {message}\n" if isinstance(time, int | float) else f"{message}\n"


def _unread_events(text: str) -> list[str]:
    return DMESG.paste.omissions(as_plain_log(text)) if DMESG.paste.omissions else []


DMESG_JSON = Tool(
    "dmesg -J", as_plain_log, paste=InPaste(json_mark=r'"dmesg"\s*:\s*\[', stands_for=DMESG, omissions=_unread_events)
)
