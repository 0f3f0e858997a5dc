"""The active MTU of RDMA ports, which sysfs does not show."""

from collections.abc import Mapping, Sequence

from hostcheck.collectors.fact import Fact, Known
from hostcheck.collectors.rdma_records import RdmaDevice
from hostcheck.collectors.sources.base import Source


def read_active_mtus(source: Source, devices: Sequence[RdmaDevice]) -> Mapping[tuple[str, int], Fact[int]]:
    """By device name and port: from pyverbs, else from `ibv_devinfo -v`."""
    # Where the devices have no verbs nodes, libibverbs would have the kernel load ib_uverbs.
    wanted = [
        device for device in devices if not device.is_internal and (device.verbs_node.get() != "" or not source.live)
    ]
    if not wanted:
        return {}
    verbs = source.query("verbs", *(device.name for device in wanted))
    answer = verbs.map(
        lambda found: {
            (name, number): Known(int(mtu), f"verbs, active_mtu of {name}")
            for name, device in found.items()
            for number, mtu in enumerate(device["mtus"], 1)
        }
    )
    if answer.get():
        return answer.value
    # The tool polls every device, and a hang in pyverbs would only be met again.
    may_run = (verbs.absent or verbs.known) and not any(device.is_internal for device in devices)
    text = (source.output if may_run else source.stored_output)("ibv_devinfo", "-v")
    if not text.known:
        return {}
    from hostcheck.collectors.texts.rdma_tools import parse_ibv_devinfo

    described = text.map(parse_ibv_devinfo).get(())
    return {(device.name, port.number): port.mtu for device in described for port in device.ports if port.mtu.known}
