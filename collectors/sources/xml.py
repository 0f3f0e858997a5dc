"""Parses untrusted XML from a host or a user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_DEPTH = 64


def parse_xml(text: str) -> "Element":
    """Return the root element, after checking that recursion can walk the tree. Raises ValueError with the cause."""
    from xml.etree.ElementTree import ParseError, fromstring

    if "<!ENTITY" in text:
        raise ValueError("the XML declares entities, which no supported tool does")
    if "\0" in text:  # The parser would take it for UTF-16, in which the test above is blind.
        raise ValueError("the XML holds a NUL character")
    try:
        root = fromstring(text.lstrip())
    except ParseError as error:
        raise ValueError(f"the XML is damaged or cut short: {error}") from None
    level = [root]
    for _ in range(MAX_DEPTH):
        if not (level := [child for parent in level for child in parent]):
            return root
    raise ValueError(f"the XML is nested more than {MAX_DEPTH} deep")
