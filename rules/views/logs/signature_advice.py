"""Fits a signature's advice to the fields of its message, and to what else the host's log shows."""

import ipaddress
import re

from hostcheck.collectors.job_log.signatures import Signature
from hostcheck.rules.views.logs.logged import LoggedHost, LoggedJob

_THERE = "Run this on that host, in the job's environment:"
_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def fix_for(signature: Signature, host: LoggedHost, job: LoggedJob) -> str:
    """Return the fix for a signature that this host printed."""
    line = host.first(signature.name)
    if line and signature.name in ("queue-pair", "retries") and (fix := _for_a_connection(line.text, host)):
        return f"{fix} {signature.fix if signature.name == 'retries' else _THERE}"
    if line and signature.name == "connect":
        return _for_a_socket(host, job) or signature.fix
    if line and signature.name == "gpu-call" and re.search(r"out of memory|Failed to CUDA", line.text):
        return f"Leave more GPU memory free for NCCL's buffers. {signature.fix}"
    return signature.fix


def _for_a_connection(text: str, host: LoggedHost) -> str | None:
    local, remote = _gid(text, "local"), _gid(text, "remote")
    device = named[1] if (named := re.search(r"(?:on dev|hca) ([\w.-]+)", text)) else "the NIC"
    index = host.setting("NCCL_IB_GID_INDEX")
    is_roce = "/IB" not in " ".join(host.values("devices"))
    if local and (local.is_unspecified or (is_roce and local.is_link_local and "modify_qp" in text)):
        fix = f"The GID that NCCL chose on {device} is {'empty' if local.is_unspecified else 'only link-local'}."
        cure = f"Unset NCCL_IB_GID_INDEX={index[0]} on NCCL 2.21.5 or later." if index else "Give that NIC an address."
        return f"{fix} {cure}"
    if local and remote and local.version != remote.version:
        cure = "Unset NCCL_IB_GID_INDEX" if index else "Give all rails the same kind of address"
        return f"One end chose an IPv4 GID and the other an IPv6 GID ({local} and {remote}). {cure}."
    if local and remote and not local.is_link_local and "Invalid arg" not in text:
        return _for_a_route(device, local, remote, host)
    if index and "modify_qp" in text:
        return f"NCCL_IB_GID_INDEX={index[0]} may name the wrong GID. Unset NCCL_IB_GID_INDEX on NCCL 2.21.5 or later."
    return None


def _for_a_route(device: str, local: _Address, remote: _Address, host: LoggedHost) -> str:
    """Fit the advice to the route between two GIDs. The log has no netmask, so a /24 or a /64 is assumed."""
    fix = f"{device} ({local}) did not reach {remote}"
    if remote in ipaddress.ip_network((local, 24 if local.version == 4 else 64), strict=False):
        return f"{fix}, which seems to be in its own subnet. Check both ports, their VLAN, and ARP between them."
    fix += ", which seems to be in another subnet. Check the route from that NIC."
    cross_nic = host.setting("NCCL_CROSS_NIC")
    is_kept_on_rail = cross_nic and cross_nic[0] == "0"
    return fix if is_kept_on_rail else f"{fix} If the rails are not routed to each other, set NCCL_CROSS_NIC=0."


def _gid(text: str, end: str) -> _Address | None:
    match = re.search(rf"{end} ?G[Ii][Dd]s? ?(?!index)([\da-f:.]{{2,45}})(?=[, ]|$|remote)", text)
    address = _address(match[1]) if match else None
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address


def _address(text: str) -> _Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _for_a_socket(host: LoggedHost, job: LoggedJob) -> str | None:
    """Fit the advice to a TCP peer. An address of the host itself shows a wrong interface, not a dead peer."""
    if host.spans_hosts is False:
        return "The job is on one host, so the other rank has ended. Look for its error."
    for peer in host.values("connect"):
        address = _address(peer.partition("%")[0])
        if address and (address.is_link_local or address.is_loopback or peer == "172.17.0.1"):
            lists = " ".join(line.text for each in job.everyone if (line := each.first("sockets")))
            owner = re.search(rf"\]([^\s:]+):{re.escape(peer)}<", lists)
            if owner and (host.spans_hosts or not address.is_loopback):
                return (
                    f"{peer} is the address of {owner[1]}, which other hosts cannot reach. "
                    f"Set NCCL_SOCKET_IFNAME to the interface that joins the hosts, so that NCCL leaves {owner[1]} out."
                )
    return None
