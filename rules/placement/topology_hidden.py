from collections.abc import Iterator

from hostcheck.collectors.fact import require
from hostcheck.collectors.host import Host
from hostcheck.rules.catalogue import NotApplicable, rule
from hostcheck.rules.finding import HOST, Finding, Unchecked, info, warning
from hostcheck.rules.views.nccl.setups import NcclSetups
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.paths import Paths
from hostcheck.rules.views.topology.roles import Roles


@rule("topology-hidden", scope="config")
def flat_guest(
    host: Host, devices: Devices, paths: Paths, roles: Roles, setups: NcclSetups
) -> Iterator[Finding | Unchecked]:
    """A VM hides which NIC is next to which GPU, and NCCL has no topology file.

    NCCL then guesses the pairs and turns GPUDirect off. Cloud providers publish a topology file for each machine type.
    EFA is not flagged, because its plugin includes the file.
    """
    devices.require_gpus()
    require(devices.all_nics_seen)
    if not roles.fabric or not (devices.is_guest.value or host.system.is_guest.value):
        raise NotApplicable
    if all(nic.is_efa for nic in roles.fabric):
        raise NotApplicable
    if paths.is_hidden.value:
        require(paths.topology_file.if_absent({}), host.nccl.settings)
        found = "does not describe these GPUs" if paths.topology_file.known else "does not exist"
        # On a node, a pod may bring a file of its own.
        lacking = [each for each in setups.all if each.pod and each.environment.topology_file.absent]
        is_sure = host.nccl.no_prediction is None or lacking
        yield (warning if len(devices.gpus) > 1 and is_sure else info)(
            HOST,
            "this virtual machine shows a flat PCI tree, and NCCL has no topology file, so it turns GPUDirect off",
            evidence=["no GPU is under a PCIe switch", f"the topology file {paths.topology_file.origin} {found}"],
            fix="Install the provider's topology file for this machine type, and name it in NCCL_TOPO_FILE "
            f"in {'/etc/nccl.conf' if host.nccl.no_prediction is None else setups.all[0].settings.system_file}.",
            affects=[*devices.gpus, *lacking],
        )
