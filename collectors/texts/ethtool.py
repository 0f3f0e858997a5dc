"""`ethtool -a` and `ethtool -S`, read into the terms of the ioctl's answers."""

from collections.abc import Container


def parse_pause(text: str) -> dict[str, int]:
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}
    names = {"autoneg": "Autonegotiate", "rx": "RX", "tx": "TX"}
    return {key: ("off", "on").index(fields[name]) for key, name in names.items()}


def parse_statistics(text: str, wanted: Container[str]) -> dict[str, str]:
    """Values stay text, so that one bad line costs one counter."""
    if ": " not in text:
        raise ValueError("no counter")
    rows = (line.rpartition(":") for line in text.splitlines())
    return {name: value for label, _, value in rows if (name := label.strip()) in wanted}
