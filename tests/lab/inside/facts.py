"""Prints the named sections of this host's facts as JSON."""

import json
import sys
from collections.abc import Mapping

from hostcheck.collectors.fact import Fact
from hostcheck.collectors.host import collect
from hostcheck.collectors.sources.live import LiveSource


def plain(value):
    if isinstance(value, Fact):
        return plain(value.value) if value.known else {"unknown": value.why}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Mapping):
        return {"/".join(map(str, key)) if type(key) is tuple else str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return list(map(plain, value))
    return value.hex() if isinstance(value, bytes) else value


host = collect(LiveSource(deadline=200))
print(json.dumps({section: plain(getattr(host, section)) for section in sys.argv[1:]}))
