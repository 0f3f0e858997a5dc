"""Turns the bytes of a file that a person saved or pasted into text."""

import math
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# In order of preference. Latin-1 accepts any bytes, so there is always a reading.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_SAMPLE_CHARACTERS = 4096


def decode_text(data: bytes) -> str:
    """Return the text, with `\\n` line ends and no byte order marks. This never raises."""
    text = str(_best_reading(data))
    # Files joined with `cat` keep their marks, and a terminal's log has two returns at the end of a line.
    text = text.replace("\ufeff", "")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\x1a")


def encoding_of(head: bytes) -> str:
    """Return the name of the codec for a stream that starts with these bytes."""
    return _best_reading(head).encoding


def _best_reading(data: bytes) -> "CharsetMatch":
    from charset_normalizer import from_bytes

    # One sample is enough, since `_rank` makes the choice. Five would take longer than parsing a report.
    readings = from_bytes(data, steps=1, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min(readings, key=_rank)


def _rank(reading: "CharsetMatch") -> tuple[float, int]:
    """Prefer the reading that is most nearly plain ASCII, as configs and tools' outputs are.

    The library's own ranking expects prose: it takes the UTF-8 of `reason = "€5"` for cp1252.
    """
    sample = str(reading)[:_SAMPLE_CHARACTERS]
    unusual = len(re.findall(r"[^\t\n\r -~]", sample))
    return unusual / max(len(sample), 1), _ENCODINGS.index(reading.encoding)
