"""Queue pairs, from the text of `rdma res show qp`."""

import json
import re
from typing import Any

from hostcheck.collectors.sources.tool import InPaste, Tool


def parse_qp_text(text: str) -> list[dict[str, Any]]:
    """Return the queue pairs with the keys of `rdma -j res show qp`, which omits a port or pid that a pair lacks."""
    pairs = []
    for name, port, rest in re.findall(r"(?m)^[ \t]*link[ \t]+([^\s/]+)/(\d{1,4}|-)[ \t]+(lqpn[ \t].*)", text):
        # The owner's name comes last, and a process may call itself anything.
        rest, _, owner = " ".join(rest.split()).partition(" comm ")
        words = rest.split()
        fields = dict(zip(words[::2], words[1::2], strict=False))
        if "type" not in fields or "state" not in fields:
            raise ValueError(f"it is cut short: a queue pair of {name} has no state")
        pair: dict[str, Any] = {"ifname": name, "type": fields["type"], "state": fields["state"]}
        if port != "-":
            pair["port"] = int(port)
        if pid := int(fields.get("pid", 0)):  # older releases give the kernel's pairs pid 0
            pair["pid"] = pid
        if owner:
            pair["comm"] = owner.strip("[]")
        pairs.append(pair)
    if text.strip() and not pairs:
        raise ValueError("it lists no queue pair")
    return pairs


QUEUE_PAIRS_TEXT = Tool("rdma res show qp", parse_qp_text, mark=r"link\s+\S+\s+lqpn\s", paste=InPaste(adds_up=True))
QUEUE_PAIRS_JSON = Tool("rdma -j res show qp", json.loads, paste=InPaste(json_mark=r'"lqpn"\s*:'))
