"""Which entries of the list of known bad releases hold, on a host or in a log."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.job.versions import Release
from hostcheck.rules.known_bad import ANY, Entry, is_among
from hostcheck.rules.views.nccl.software import TITLES, Releases, nic_releases
from hostcheck.rules.views.releases.conditions import BLACKWELL_NAME, CONDITIONS, OnHost
from hostcheck.rules.views.topology.devices import Nic

if TYPE_CHECKING:  # `hostcheck run` does not load the code that reads logs.
    from hostcheck.rules.views.logs.logged import LoggedHost

Test = tuple[str, Callable[[], bool]]  # what it asks for, in words; and whether that holds, which may raise Unseen


class Hit(NamedTuple):
    """An entry whose release is in use, and none of whose conditions is known to fail."""

    entry: Entry
    release: Release
    reasons: tuple[str, ...]  # the conditions that hold
    doubts: tuple[tuple[str, Unseen], ...] = ()  # those that cannot be seen


def hit_on_host(entry: Entry, place: OnHost) -> Hit | None:
    releases = place.stack.releases
    # A container has no EFA driver of its own.
    if installer := place.host.nccl.versions.releases.get("efa-installer"):
        releases = {"efa-installer": (installer,), **releases}
    if entry.nic and entry.component.startswith("nic-"):
        nics = [nic for nic in place.fabric if _is_nic(nic, entry.nic)]
        releases = {**releases, entry.component: nic_releases(nics, place.host).get(entry.component, ())}
    verbs = place.stack.setup.environment.verbs_library
    if entry.releases == ANY and verbs.known:
        releases = {"rdma-core": (Release("", verbs.value),), **releases}

    def tests() -> Iterator[Test]:
        yield from ((CONDITIONS[name].phrase, partial(CONDITIONS[name].on_host, place)) for name in entry.when)
        if entry.gpu:
            yield f"GPU {entry.gpu}", lambda: any(_fits(gpu.model, entry.gpu) for gpu in place.gpus)
        if entry.nic:
            yield f"NIC {entry.nic}", lambda: any(_is_nic(nic, entry.nic) for nic in place.fabric)
        yield from _setting_tests(entry, lambda name: place.stack.setup.settings.text(name))

    return _hit(entry, releases, tests(), shows_all=True)


def hit_in_log(entry: Entry, host: "LoggedHost", releases: Releases, gpu_model: str | None) -> Hit | None:
    """`gpu_model` is known where nccl-tests has printed it."""

    def shown(answer: bool | None) -> bool:
        if answer is None:
            raise _not_in_a_log(entry)
        return answer

    def holds(name: str) -> bool:
        if name == "blackwell" and gpu_model:
            return bool(re.search(BLACKWELL_NAME, gpu_model))
        return shown(CONDITIONS[name].in_log(host))

    def setting(name: str) -> str | None:
        if found := host.setting(name):
            return found[0]
        shown(True if name.startswith("NCCL_") and host.transport else None)
        return None

    def tests() -> Iterator[Test]:
        yield from ((CONDITIONS[name].phrase, partial(holds, name)) for name in entry.when)
        if entry.gpu:
            yield f"GPU {entry.gpu}", lambda: shown(_fits(gpu_model, entry.gpu) if gpu_model else None)
        if entry.nic:
            yield f"NIC {entry.nic}", lambda: shown(None)
        yield from _setting_tests(entry, setting)

    return _hit(entry, releases, tests(), shows_all=False)


def _not_in_a_log(entry: Entry) -> Unseen:
    return Unseen(entry.id, f"a log does not show whether {entry.id} applies; run `hostcheck nccl` in the job")


def logged_releases(host: "LoggedHost") -> Releases:
    found: dict[str, tuple[Release, ...]] = {}
    for note, line in host.lines.items():
        if note.kind in ("version", "release"):
            name, _, text = note.value.partition(" ")
            found[name.lower()] = (*found.get(name.lower(), ()), Release(text, str(line)))
    if host.version:  # only the first rank prints it, unless each is asked to
        name, _, text = host.version.partition(" ")
        found.setdefault(name.lower(), (Release(text, f"{host.version}, as the job's other hosts log it"),))
    return found


def _hit(entry: Entry, releases: Releases, tests: Iterator[Test], shows_all: bool) -> Hit | None:
    if not (release := _affected(releases.get(entry.component, ()), entry.releases)):
        return None
    reasons, doubts = [], []
    for component, wanted in entry.beside.items():
        if other := _affected(releases.get(component, ()), wanted):
            reasons.append(f"{TITLES[component]} {other.text}")
        elif component in releases or shows_all:
            return None
        else:
            doubts.append((f"{TITLES[component]} {wanted}", _not_in_a_log(entry)))
    for phrase, test in tests:
        try:
            if not test():
                return None
            reasons.append(phrase)
        except Unseen as unseen:
            doubts.append((phrase, unseen))
    return Hit(entry, release, tuple(filter(None, reasons)), tuple(doubts))


def _affected(found: Sequence[Release], releases: str) -> Release | None:
    return next((release for release in found if is_among(release.numbers, releases)), None)


def _setting_tests(entry: Entry, setting: Callable[[str], str | None]) -> Iterator[Test]:
    def is_set(name: str, pattern: str, wanted: bool) -> bool:
        value = setting(name)
        return wanted == (value is not None and re.fullmatch(pattern, value, re.IGNORECASE) is not None)

    yield from ((f"{name} set", partial(is_set, name, pattern, True)) for name, pattern in entry.set.items())
    yield from (("", partial(is_set, name, pattern, False)) for name, pattern in entry.unless.items())


def _is_nic(nic: Nic, pattern: str) -> bool:
    pci = nic.pci
    pci_id = f"{pci.vendor.value:04x}:{pci.device.value:04x}" if pci and pci.vendor.known and pci.device.known else None
    return _fits(pci_id, pattern) or _fits(nic.rdma.driver if nic.rdma else None, pattern)


def _fits(text: str | None, pattern: str) -> bool:
    return text is not None and fnmatchcase(text.lower(), pattern.lower())
