"""The IP addresses that RoCE GIDs stand for."""

from hostcheck.collectors.nic.rdma_records import Gid


def ip_of(gid: Gid) -> str:
    import ipaddress

    return str(ipaddress.ip_address(gid.address[12:] if gid.is_ipv4 else gid.address))


def is_self_assigned(gid: Gid) -> bool:
    """Tell whether the address is in 169.254.0.0/16, which an interface uses when it is given no address."""
    return gid.is_ipv4 and gid.address[12:14] == bytes((169, 254))
