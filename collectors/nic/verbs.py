"""The active MTU of RDMA ports, which sysfs does not show."""

from collections.abc import Mapping, Sequence

from hostcheck.collectors.fact import Fact, Known, Unknown
from hostcheck.collectors.nic.queries.forbidden_nodes import FORBIDDEN_NODES
from hostcheck.collectors.nic.queries.verbs import VERBS
from hostcheck.collectors.nic.rdma_records import PortKey, RdmaDevice, RdmaDevices
from hostcheck.collectors.sources.base import Source


def read_active_mtus(source: Source, rdma: Fact[RdmaDevices]) -> Mapping[PortKey, Fact[int]]:
    """By device name and port: from pyverbs, else from `ibv_devinfo -v`."""
    devices = rdma.assuming(())
    if not (external := [device for device in devices if not device.is_internal]):
        return {}
    wanted = _openable(source, external)
    verbs = source.query(VERBS, *wanted) if wanted else Unknown("verbs", "no device can be opened")
    answer = verbs.map_json(
        lambda found: {
            (name, number): Known(int(mtu), f"verbs, active_mtu of {name}")
            for name, device in found.items()
            for number, mtu in enumerate(device["mtus"], 1)
        }
    )
    if answer.or_none():
        return answer.value
    # The tool opens every device, and a hang in pyverbs would only be met again.
    may_run = (verbs.absent or verbs.known) and len(wanted) == len(devices)
    from hostcheck.collectors.nic.tools.rdma_tools import IBV_DEVINFO

    described = (source.tool if may_run else source.stored)(IBV_DEVINFO).assuming(())
    return {(device.name, port.number): port.mtu for device in described for port in device.ports if port.mtu.known}


def _openable(source: Source, devices: Sequence[RdmaDevice]) -> list[str]:
    """libibverbs waits seconds for each node that it cannot open, and has ib_uverbs loaded where there are none."""
    nodes = source.listing("/dev/infiniband", lambda name: name.startswith("uverbs")).if_absent([])
    forbidden = source.query(FORBIDDEN_NODES).map_json(list).assuming([])

    def may_open(node: str | None) -> bool:
        if node is None:  # not known, so it is worth a try
            return True
        return bool(node) and node in nodes.assuming([node]) and node not in forbidden

    return [device.name for device in devices if may_open(device.verbs_node.or_none())]
