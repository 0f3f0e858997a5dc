"""The GID table entry that a communication library uses on a port."""

from collections.abc import Mapping

from hostcheck.collectors.job.nccl_settings import Settings
from hostcheck.collectors.libraries import CURRENT, Library, Version
from hostcheck.collectors.nic.rdma_records import ETHERNET, ROCE_V1, ROCE_V2, Gid

_EMPTY = Gid(bytes(16))
_VERSIONS = {ROCE_V1: 1, "RoCE v1": 1, ROCE_V2: 2}


def choose_gid(table: Mapping[int, Gid], link_layer: str, settings: Settings, version: Version = CURRENT) -> int:
    if link_layer != ETHERNET and version >= (2, 22, 3):
        routable = settings.integer("NCCL_IB_ROUTABLE_FLID_GID_INDEX", 1)
        return routable if any(table.get(routable, _EMPTY).address[4:6]) else 0
    names = settings.library.variables
    pinned = settings.integer(names.gid_index, -1 if version >= settings.library.finds_gid_since else 0)
    if pinned >= 0:
        return pinned
    if settings.library.finds_ipv6_gid_since is not None:
        return _best_of_any_family(table, settings.library, version)
    wants_ipv4 = settings.text(names.address_family) != "AF_INET6"
    wanted_version = settings.integer(names.roce_version, 2)
    chosen = 0
    for index in range(1, max(table, default=0) + 2):
        current, candidate = table.get(chosen, _EMPTY), table.get(index, _EMPTY)
        if candidate.is_ipv4 != wants_ipv4 or not _in_range(candidate, settings.text(names.address_range), wants_ipv4):
            continue
        is_better = (
            candidate.is_routable
            and _VERSIONS.get(candidate.type or "") == wanted_version
            and (_VERSIONS.get(current.type or "") != wanted_version or not current.is_routable)
        )
        if current.is_ipv4 != wants_ipv4 or is_better:
            chosen = index
    return chosen


def _best_of_any_family(table: Mapping[int, Gid], library: Library, version: Version) -> int:
    """Return the choice of a library that prefers IPv4, and needs no variable to take IPv6."""
    candidates = {index: gid for index, gid in sorted(table.items()) if gid.type == ROCE_V2}
    if version < (library.finds_ipv6_gid_since or ()):
        candidates = {index: gid for index, gid in candidates.items() if gid.is_ipv4}
    elif version >= library.skips_link_local_since:
        candidates = {index: gid for index, gid in candidates.items() if gid.is_routable}
    return min(candidates, key=lambda index: not candidates[index].is_ipv4, default=0)


def _in_range(gid: Gid, cidr: str | None, is_ipv4: bool) -> bool:
    """True if the address is in the configured range. NCCL ignores a range that it cannot read."""
    if not cidr or "/" not in cidr:
        return True
    import ipaddress

    try:
        if is_ipv4:
            return ipaddress.IPv4Address(gid.address[12:]) in ipaddress.IPv4Network(cidr, strict=False)
        return ipaddress.IPv6Address(gid.address) in ipaddress.IPv6Network(cidr, strict=False)
    except ValueError:
        return True
