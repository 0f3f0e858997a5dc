"""Finds which of the host's NICs a setup can use, where pods have their own networks."""

from collections.abc import Mapping

from hostcheck.collectors.fact import Unseen
from hostcheck.collectors.host import Host
from hostcheck.collectors.nic.rdma_records import Gid, RdmaPort
from hostcheck.rules.views.nccl.setups import NcclSetup
from hostcheck.rules.views.topology.devices import Nic

ASK_FOR_NICS = (
    "Request the RDMA devices under the container's resources.limits, by the name that the node's device plugin "
    "gives them, such as rdma/hca or vpc.amazonaws.com/efa. `kubectl describe node` lists it under Allocatable."
)
ASK_FOR_NETWORKS = (
    "Attach each rail's network to the pod with the annotation k8s.v1.cni.cncf.io/networks, and request its device "
    "under resources.limits. Or set hostNetwork: true, if the node's own rails have addresses."
)
UNSEEN_GIDS = "the GIDs of another network namespace cannot be seen"


def is_in_reach(nic: Nic, setup: NcclSetup, host: Host) -> bool:
    """Whether the NIC's RDMA device is in the setup's network namespace. In the kernel's usual mode, it is in all."""
    own = host.pods.get(setup.pod or "")
    if own and own.devices.known:
        return nic.name in own.devices.value
    return not any(nic.name in pod.moved for pod in host.pods.values())


def gids_of(nic: Nic, port: RdmaPort, setup: NcclSetup, host: Host) -> Mapping[int, Gid]:
    """The entries of a port's table that belong to the setup's network namespace. Raises Unseen."""
    if not setup.environment.has_own_network:
        if any(port.netdev in pod.netdevs.get(nic.name, ()) for pod in host.pods.values()):
            return {}
        # In a pod, a stock kernel also lists the node's GIDs.
        is_in_pod = setup.is_in_pod and not setup.process.pid
        return {index: gid for index, gid in port.gids.value.items() if gid.netdev or not is_in_pod}
    pod = host.pods.get(setup.pod or "")
    if not pod or (nic.name, port.number) not in pod.gids:
        raise Unseen(str(setup), UNSEEN_GIDS)
    return pod.gids[nic.name, port.number].value


def may_open(nic: Nic, setup: NcclSetup, host: Host) -> bool:
    """True if the setup may open this device. A pod has only the devices that it requested."""
    node, nodes = nic.rdma and nic.rdma.verbs_node.or_none(), setup.environment.verbs_nodes
    lacks_node = setup.is_in_pod and node and nodes.known and node not in nodes.value
    return is_in_reach(nic, setup, host) and not lacks_node
