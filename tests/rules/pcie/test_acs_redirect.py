from tests.checking import check


def test_acs_counts_only_on_ports_that_peer_traffic_crosses(server):
    server.devices[0].acs = 0x1D
    assert not check(server).findings
    server.nics[1].port.acs = 0x1D
    assert check(server).finding("pcie-acs-redirect").commands == (
        f"setpci -s {server.nics[1].port.bdf} ECAP_ACS+0x6.w=0000",
    )


def test_acs_is_never_to_be_turned_off_where_guests_need_it(server):
    server.gpus[1].port.acs, server.gpus[0].pci.driver = 0x1D, "vfio-pci"
    finding = check(server).finding("pcie-acs-redirect")
    assert (finding.severity, finding.commands) == ("info", ())


def test_acs_with_ats_is_no_fault(server):
    server.gpus[1].port.acs, server.nics[1].pci.ats = 0x5D, True
    assert not check(server).findings


def test_without_root_acs_is_unchecked(server):
    server.files |= {f"{device.folder}/config": device.config()[:64] for device in server.devices}
    assert check(server).why_unchecked("pcie-acs-redirect") == {"needs root"}
