from tests.checking import check


def test_a_translating_iommu_is_a_fault_on_bare_metal_only(server):
    server.gpus[0].pci.iommu = "DMA-FQ"
    assert check(server).alarms == {"iommu-translation"}
    server.is_guest = True
    assert not check(server).alarms
