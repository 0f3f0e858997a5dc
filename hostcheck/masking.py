"""Masks a snapshot with the config and state in it."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from hostcheck.checking import judge_with_state
from hostcheck.collectors.host import collect
from hostcheck.collectors.inputs.masked_tree import mask_snapshot
from hostcheck.collectors.inputs.masking import Mask
from hostcheck.collectors.inputs.public_words import message_words
from hostcheck.collectors.names import matches
from hostcheck.collectors.sources.capture import Capture
from hostcheck.collectors.sources.manifest import Manifest
from hostcheck.collectors.sources.trees import MemoryTree
from hostcheck.config import load_config, parse_toml
from hostcheck.state.encoding import decode
from hostcheck.state.memory import MANUAL, State

_LEFT_OUT = "left out by --mask"


def masked(
    tree: MemoryTree, manifest: Manifest, key: bytes, warn: Callable[[str], None]
) -> tuple[MemoryTree, Manifest]:
    """Return the masked snapshot, and warn if masking changes a rule's result."""
    mask, hostname = Mask(key), manifest.hostname or "unknown"
    new_tree, new = mask_snapshot(tree, manifest, mask)
    mask.allow(message_words())
    config = [
        [f"config-{number}.toml", "".join(_config_lines(parse_toml(text), hostname, mask))]
        for number, (_, text) in enumerate(manifest.config or (), 1)
    ]
    new = new._replace(config=config, state=_walk(_without_prose(manifest.state), mask))
    before = {(rule, result, frozenset(_walk(names, mask))) for rule, result, names in _results(tree, manifest)}
    after = {(rule, result, frozenset(names)) for rule, result, names in _results(new_tree, new)}
    if changed := sorted({rule for rule, _, _ in before ^ after}):
        warn(f"masking changed the result of {', '.join(changed)}. Mention this when you share the capture")
    return new_tree, new


def _results(tree: MemoryTree, manifest: Manifest) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    capture = Capture(tree, "the snapshot")
    capture.manifest = manifest
    state = decode(manifest.state) if manifest.state else State()
    report, _ = judge_with_state(collect(capture), load_config(None, capture).policy, state, MANUAL)
    yield from ((finding.rule, finding.severity, finding.subjects) for finding in report.outcome.findings)
    yield from ((check.rule, check.result, ()) for check in report.outcome.checks)


def _config_lines(document: dict[str, Any], hostname: str, mask: Mask) -> Iterator[str]:
    """Yield the config as new TOML.

    Comments, reasons and other hosts' silences are dropped, since they may name anything.
    """
    tables = [(f"[{name}]", table) for name, table in document.items() if name not in ("silence", "known_bad")]
    for silence in document.get("silence", ()):
        if matches(hostname, silence.pop("host", "*")) and not silence["rule"].startswith(("fleet-", "rail-")):
            tables.append(("[[silence]]", silence | {"reason": _LEFT_OUT}))
    for heading, table in tables:
        yield f"{heading}\n"
        for key, value in table.items():
            text = json.dumps(_walk(value, mask), default=str, ensure_ascii=False).replace("Infinity", "inf")
            yield f"{key} = {text}\n"
    for entry in document.get("known_bad", ()):
        yield from _known_bad_lines(entry, mask)


def _known_bad_lines(entry: dict[str, Any], mask: Mask) -> Iterator[str]:
    """Yield a `[[known_bad]]` entry as TOML. Its releases are not masked, though one may look like an address."""
    yield "[[known_bad]]\n"
    for key, value in entry.items():
        if key in ("symptom", "source", "assumes", "workaround"):
            value = _LEFT_OUT
        elif key in ("id", "set", "unless"):
            value = _walk(value, mask)
        pairs = (
            {f"{key}.{json.dumps(name)}": each for name, each in value.items()} if type(value) is dict else {key: value}
        )
        yield from (f"{name} = {json.dumps(each, ensure_ascii=False)}\n" for name, each in pairs.items())


def _without_prose(value: Any) -> Any:
    """Drop the evidence and advice of every finding and episode in the state, since they quote the host the most."""
    if isinstance(value, list | tuple):
        return [_without_prose(each) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _without_prose(each) for key, each in value.items()}
    if "rule" in fields and "evidence" in fields:
        advice = f"See `hostcheck explain {fields['rule']}`."
        blanks = {"evidence": [_LEFT_OUT], "advice": advice, "fix": advice, "commands": [], "steps": []}
        fields |= {key: blank for key, blank in blanks.items() if key in fields}
    return fields


def _walk(value: Any, mask: Mask) -> Any:
    """Mask every string as free text. The state may name a switch or a job that the host no longer shows."""
    if isinstance(value, str):
        return mask.free_text(value, is_prose=False)
    if isinstance(value, dict):
        return {_walk(key, mask): _walk(each, mask) for key, each in value.items()}
    return [_walk(each, mask) for each in value] if isinstance(value, list | tuple) else value
