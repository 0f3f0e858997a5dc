"""Finds the NICs without a working libibverbs provider, from the library's own list or the files beside it."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from hostcheck.collectors.host import Host
from hostcheck.collectors.names import fold
from hostcheck.collectors.nic.drivers import DRIVERS
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.topology.devices import Nic

_MOST_WARNINGS = 3
_WRONG_ABI = "does not support the kernel ABI"


class Providers(NamedTuple):
    lacking: set[str]  # the NICs' names
    evidence: list[str]
    found: str  # for the others, in words
    refuses_kernel: bool = False  # the provider is there, and is not the one for this kernel driver


def providers_for(nics: Sequence[Nic], setup: NcclSetup, host: Host) -> Providers:
    verbs, environment = host.active_mtus, setup.environment
    listed = verbs.is_listed.assuming({}) if _loads_what_answered(setup, host) else {}
    families = {nic.name: nic.rdma.driver or "" for nic in nics if nic.rdma and nic.name not in listed}
    installed = environment.providers.value if families else frozenset()
    missing = {name: family for name, family in families.items() if family in DRIVERS and family not in installed}
    library = environment.verbs_library.value
    evidence = [f"no lib{family}-rdmav*.so beside {library}" for family in sorted(set(missing.values()))]
    found = sorted(installed.intersection(families.values()))
    if seen := [nic.name for nic in nics if listed.get(nic.name)]:
        found.append(f"{verbs.is_listed.origin} lists {fold(seen)}")
    unlisted = {nic.name for nic in nics if listed.get(nic.name) is False}
    warnings = verbs.warnings if unlisted else ()
    if unlisted:
        evidence += [f"{verbs.is_listed.origin} does not list {fold(unlisted)}, which sysfs has"]
        evidence += warnings[:_MOST_WARNINGS]
    refuses_kernel = any(_WRONG_ABI in line for line in warnings)
    return Providers({*missing, *unlisted}, evidence, ", ".join(found) or "not looked for", refuses_kernel)


def _loads_what_answered(setup: NcclSetup, host: Host) -> bool:
    """True if the job loads the same files as the host. Only then does the host's answer apply to the job."""
    theirs, ours = setup.environment, host.nccl
    if theirs.in_container and setup.process.pid:
        return False
    library = host.active_mtus.library or ours.verbs_library.assuming("")
    is_same_library = _folder(library) == _folder(theirs.verbs_library.value)
    return is_same_library and theirs.providers.or_none() == ours.providers.or_none()


def _folder(library: str) -> str:
    """Return a library's folder. /lib counts as /usr/lib, because it is a link to it."""
    return posixpath.dirname(library).removeprefix("/usr")
