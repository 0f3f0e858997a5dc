import pytest

from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.gpu_texts import MATRIX, topo_matrix
from tests.rules.results import severity
from tests.rules.servers import changed, on_grace, shared_switches, switchless_server, with_files

RULE = "pcie-acs-redirect"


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


def redirecting(control=0x1D, gpus=1):
    server = gpu_server(gpus)
    server.gpus[0].port.acs = control
    return server


@pytest.mark.parametrize(("control", "result"), [(0x04, "fail"), (0x08, "fail"), (0x20, "fail"), (0x53, "pass")])
def test_only_the_bits_that_redirect_count(control, result):
    assert check(redirecting(control)).results[RULE] == result


@pytest.mark.parametrize(("control", "ats"), [(0x5D, False), (0x1D, True)])
def test_ats_helps_only_where_both_the_nic_and_the_switch_have_it(control, ats):
    server = redirecting(control)
    server.nics[0].pci.ats = ats
    assert check(server).alarms == {RULE}


def test_the_way_between_two_gpus_counts_unless_they_have_nvlink():
    server = shared_switches(nics=(0,), gpus=2)
    server.gpus[1].port.acs = 0x1D
    server.files["/commands/nvidia-smi_nvlink_-s"] = None
    assert check(server).alarms == {RULE}
    assert not check(with_files(server, {MATRIX: topo_matrix(2, lambda a, b: 12)})).alarms


def test_a_board_without_switches_has_no_port_to_judge():
    assert check(switchless_server()).results[RULE] == "not-applicable"


def test_grace_needs_acs_and_virtual_functions_alone_do_not():
    assert severity(check(on_grace(redirecting())), RULE) == "info"
    server = redirecting()
    assert severity(check(with_files(server, {f"{server.nics[0].pci.folder}/sriov_numvfs": "4"})), RULE) == "warning"


def test_the_messages():
    assert_messages(RULE, on_bare_metal=check(redirecting()), in_a_guest=check(changed(redirecting(), is_guest=True)))
