"""Writes a host's sample as JSON, and reads it back with every field's type checked."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from hostcheck.rules.views.sampled.samples import HostSample


def encode(value: Any) -> Any:
    """Return a record as JSON's objects and lists."""
    if hasattr(value, "_asdict"):
        return {name: encode(field) for name, field in value._asdict().items()}
    return [encode(item) for item in value] if isinstance(value, tuple) else value


def decode_sample(fields: Any) -> HostSample:
    """Read what `encode` wrote. Damaged fields raise one of the errors in `BAD_JSON`."""
    sample: HostSample = _decoder(HostSample)(fields)
    for launch in sample.launches:
        sightings = [sighting for rank in launch.ranks for sighting in rank.sightings]
        if not launch.ranks or any(not each.frames or not 0 < each.looks <= 1000 for each in sightings):
            raise ValueError("a launch has no rank, or a stack is empty")
    return sample


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    if hasattr(kind, "_fields"):  # A field that a later release has added is ignored.
        fields = {name: _decoder(each) for name, each in get_type_hints(kind).items()}
        return lambda found: kind(**{name: fields[name](found[name]) for name in fields.keys() & found.keys()})
    if not get_args(kind):
        return lambda found: _plain(found, kind)
    inner = _decoder(get_args(kind)[0])
    if get_origin(kind) is tuple:
        return lambda found: tuple(map(inner, _plain(found, list)))
    return lambda found: None if found is None else inner(found)


def _plain(value: Any, kind: type) -> Any:
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return value
    if kind is float or type(value) is not kind:
        raise TypeError(f"a field of the sample is not a {kind.__name__}")
    return value
