"""The steps that give a RoCE port its QoS."""

from hostcheck.rules.steps import Stage, Step, write_attribute
from hostcheck.rules.views.fabric.lossless import RocePort


def write_setting(port: RocePort, stage: Stage, path: str, value: int, name: str = "") -> Step:
    """A driver keeps its settings under the name of the interface, of the RDMA device or of the PCI function."""
    names = (port.netdev, port.rail.device.name, port.rail.nic.bdf)
    device = next((each for each in names if each and each in path.split("/")), "")
    return write_attribute(stage, path, value, name=name, device=device)
