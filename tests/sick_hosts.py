"""Faults to give a built server, by the rule that each one trips."""


def fault(part, **changes):
    return lambda server: vars(part(server)).update(changes)


def nic(server):
    return server.nics[1]


def _guest_with_acs(server):
    server.is_guest = True
    nic(server).port.acs, nic(server).pci.link, server.gpus[0].pci.iommu = 0x1D, (8, 8), "DMA"
    server.memory_gib = [1024, 512]


def _pass_through_with_acs(server):
    nic(server).port.acs = 0x1D
    spare = server.add_nic(server.root_port())
    spare.pci.driver = "vfio-pci"
    server.nics.remove(spare)


def _xid(server):
    server.kernel_log.append(
        f"[86000.0] NVRM: Xid (PCI:{server.gpus[0].pci.bdf[:-2]}): 79, GPU has fallen off the bus."
    )


HEALTHY_TWINS = {"guest": _guest_with_acs, "pass-through": _pass_through_with_acs}
FAULTS = {
    "gpu-errors": _xid,
    "nccl-hca-selection": lambda server: server.nccl_conf.update(NCCL_IB_HCA="=mlx5_0"),
    "rdma-transport-errors": fault(nic, counters={"packet_seq_err": 500_000, "port_xmit_packets": 10**8}),
    None: lambda server: server.add_job(),
    "gpu-nic-root-mismatch": lambda server: server.add_gpu(server.root_port(1)),
    "numa-memory-imbalance": fault(lambda server: server, memory_gib=[1024, 512]),
    "process-numa-mismatch": lambda server: server.add_job(cpus="0-7"),
    "pcie-link-degraded": fault(lambda server: nic(server).pci, link=(32, 8)),
    "pcie-acs-redirect": fault(lambda server: nic(server).port, acs=0x1D),
    "iommu-translation": fault(lambda server: server.gpus[0].pci, iommu="DMA"),
    "pcie-errors": fault(lambda server: nic(server).pci, aer={"fatal": 1}),
    "gpudirect-unavailable": lambda server: server.files.update({"/sys/module/nvidia_peermem": None}),
    "nccl-tcp-fallback": lambda server: server.nccl_conf.update(NCCL_IB_DISABLE=1),
    "nccl-tcp-fallback-live": lambda server: server.add_job(uses_rdma=False),
    "nccl-socket-interface": lambda server: server.nccl_conf.update(NCCL_SOCKET_IFNAME="eth9"),
    "rdma-port-down": fault(nic, state="DOWN"),
    "rdma-rate-degraded": fault(nic, gbps=200),
    "rdma-link-errors": fault(nic, counters={"symbol_error": 9000}),
    "rdma-firmware-mismatch": fault(nic, firmware="28.1.1"),
    "rdma-memlock-low": lambda server: server.add_process(900, "slurmd", memlock=65536),
    "pfc-disabled": fault(nic, pfc=()),
    "pfc-priority-mismatch": fault(nic, pfc=(5,)),
    "pfc-storm": fault(nic, counters={"rx_prio3_pause_duration": 50_000_000}),
    "ecn-disabled": fault(nic, ecn=()),
    "roce-gid-invalid": fault(nic, address=None),
    "roce-mtu": fault(nic, mtu=1500),
    "roce-arp-flux": fault(nic, address="198.18.0.11/24"),
}
