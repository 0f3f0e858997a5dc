"""The NICs in the JSON report."""

from hostcheck.rules.inputs import Views
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.roles import Roles


def nic_fields(views: Views) -> object:
    return [
        {
            "name": nic.name,
            "bdf": nic.bdf,
            "role": views[Roles].of(nic),
            "link_layer": nic.link_layer,
            "gbps": nic.gbps,
            "ports": [
                {"port": port.number, "state": port.state.or_none(), "netdev": port.netdev} for port in nic.ports
            ],
        }
        for nic in views[Devices].nics
    ]
