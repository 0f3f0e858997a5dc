"""The NICs in the JSON report."""

from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.verbs import Verbs
from hostcheck.rules.inputs import Views
from hostcheck.rules.views.topology.devices import Devices, Nic
from hostcheck.rules.views.topology.roles import Roles


def nic_fields(views: Views) -> object:
    return [_fields(nic, views) for nic in views[Devices].nics]


def _fields(nic: Nic, views: Views) -> object:
    return {
        "name": nic.name,
        "bdf": nic.bdf,
        "role": views[Roles].of(nic),
        "link_layer": nic.link_layer,
        "gbps": nic.gbps,
        "ports": [{"port": port.number, "state": port.state.or_none(), "netdev": port.netdev} for port in nic.ports],
        "verbs": _verbs_fields(views[Host].active_mtus, nic.name),
    }


def _verbs_fields(verbs: Verbs, name: str) -> object:
    """None where libibverbs was not asked about the device."""
    device, is_listed = verbs.devices.get(name), verbs.is_listed.assuming({}).get(name)
    if device is None:
        return None if is_listed is None else {"listed": is_listed, "limits": {}, "ports": []}
    ports = [{"port": number, **port._asdict()} for number, port in device.ports.items()]
    return {"listed": True, "limits": dict(device.limits), "ports": ports}
