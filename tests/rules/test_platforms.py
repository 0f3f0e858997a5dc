"""What docs/platforms.md says of each platform, with a healthy twin for each alarm."""

import dataclasses
import json
import re

import pytest

from hostcheck.probe.perftest import Perftest
from hostcheck.probe.plan import plans_for
from hostcheck.rules.history import Sample, SeenDevice
from hostcheck.rules.views.fabric.rails import Rails
from hostcheck.rules.views.fabric.suggestion import suggest
from hostcheck.rules.views.topology.devices import Devices
from hostcheck.rules.views.topology.platform import AZURE
from hostcheck.rules.views.topology.roles import Roles
from hostcheck.state.memory import MANUAL, State
from tests.builder import LIBRARIES, Server, gpu_server
from tests.checking import check, check_job_view, later
from tests.gpu_texts import address, query_xml, topo_matrix
from tests.platforms import (
    broadcom_server,
    gb300_server,
    pollara_server,
    spectrum_x_server,
    with_many_functions,
    with_verbs,
    with_virtual_functions,
    xdr_server,
)
from tests.rules.results import as_json, check_files, check_probe, grown, only_finding, placed, severity, transport
from tests.rules.servers import (
    OFI,
    bond,
    changed,
    efa_server,
    odd_rail,
    port_folder,
    shared_switches,
    switchless_server,
    with_answer,
    with_files,
    with_job,
    with_plugin,
    with_process,
)

REFUSAL = "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 6 (supports 1 to 1)"


def fabric(result):
    return [nic.name for nic in result.report.views[Roles].fabric]


@pytest.mark.parametrize(
    "build", [pollara_server, broadcom_server, spectrum_x_server, xdr_server, gb300_server], ids=lambda f: f.__name__
)
def test_a_healthy_server_is_quiet(build):
    assert not check(later(build()), since=build()).alarms


def test_pollara_is_fixed_with_nicctl_on_the_one_card():
    finding = only_finding(check(pollara_server(pfc=0, dscp=None)))
    assert (finding.rule, finding.label) == ("pfc-disabled", "mlx5_1")
    assert finding.commands == (
        "nicctl update port -p 4242-1 --pause-type pfc --rx-pause enable --tx-pause enable",
        "nicctl update qos dscp-to-priority -p 4242-1 --dscp 26 --priority 3",
        "nicctl update qos pfc -p 4242-1 --priority 3 --no-drop enable",
    )


def test_pollaras_dscp_table_is_followed():
    assert "NCCL_IB_TC=98" in check(pollara_server({"dscp": 24})).finding("pfc-priority-mismatch").advice
    assert only_finding(check(pollara_server(dscp=24))).commands == (
        "nicctl update qos dscp-to-priority -p 4242-1 --dscp 26 --priority 3",
    )


def test_a_card_that_nicctl_does_not_list_is_unchecked():
    server = pollara_server()
    server.files["/commands/nicctl_show_qos"] = server.files["/commands/nicctl_show_qos"].rpartition("NIC")[0]
    assert check(server).why_unchecked("pfc-disabled") == {"the tool does not list this card"}


@pytest.mark.parametrize("where", ["one rail", "every rail"])
def test_broadcom_gets_ets_first_and_loses_pause_last(where):
    factory = {"pfc": [], "apps": []}
    server = broadcom_server(pause=True, **factory) if where == "one rail" else broadcom_server(factory, pause=True)
    assert [command for each in check(server).findings for command in each.commands if "rail1" in command] == [
        "dcb ets set dev rail1 tc-tsa all:strict 0:ets 1:ets tc-bw all:0 0:50 1:50 prio-tc all:0 3:1 7:2",
        "dcb pfc set dev rail1 prio-pfc all:off 3:on",
        "dcb app replace dev rail1 dgram-port-prio 4791:3",
        "dcb app replace dev rail1 dscp-prio 26:3",
        "ethtool -A rail1 rx off tx off",
    ]


@pytest.mark.parametrize("pause", [False, True])
def test_broadcom_with_dcbx_in_firmware_is_fixed_on_the_switch(pause):
    in_firmware = {"firmware_managed": True, "apps": []}
    assert check(broadcom_server(in_firmware)).results["pfc-priority-mismatch"] == "skipped"
    finding = only_finding(check(broadcom_server(in_firmware, pause, pfc=[])))
    assert not finding.commands and "leaf-1 port swp1" in finding.advice


def test_a_jobs_wrong_class_does_not_move_pfc_from_the_hosts():
    finding = check(with_job(gpu_server(1), env={"NCCL_IB_TC": "160"})).finding("pfc-priority-mismatch")
    assert not finding.commands and "NCCL_IB_TC=106" in finding.advice


def test_class_rules_by_ipv6_address_hide_the_class():
    server = changed(gpu_server(1), nccl_conf={"NCCL_IB_TC": 0})
    path = f"{server.nics[0].pci.folder}/infiniband/mlx5_0/tc/1/traffic_class"
    assert (
        check(with_files(server, {path: "dst_ip6=2001:db8::1,tclass=106"})).results["pfc-priority-mismatch"]
        == "skipped"
    )


def test_the_carrier_counts_only_where_hardware_does_not():
    assert not grown(gpu_server(2), carrier_down_count=1).alarms
    plain = with_files(gpu_server(2), {"/queries/ethtool_statistics_rail1.json": "{}"})
    assert grown(plain, carrier_down_count=1).alarms == {"rdma-link-flapping"}


def test_an_infiniband_port_is_not_raised_with_ip():
    assert not only_finding(check(odd_rail({"link_layer": "InfiniBand"}, state="DOWN"))).commands


@pytest.mark.parametrize(("mode", "gbps"), [("802.3ad 4", 800), ("active-backup 1", 400)])
def test_a_bonds_rate_is_that_of_its_sending_members(mode, gbps):
    result = check(bond(mode))
    assert (result.report.views[Rails].all[0].gbps.value, result.alarms) == (gbps, set())


def test_a_slow_member_is_not_hidden_by_the_bonds_rate():
    assert (
        only_finding(check(bond(speeds=(400, 100)))).what
        == "its port rail1 runs at 100 Gb/s, but another port of the bond runs at 400"
    )


def test_a_virtual_function_is_judged_by_its_physical_port():
    healthy = with_virtual_functions(gpu_server(2))
    assert (fabric(check(healthy)), check(healthy).alarms) == (["vf0", "vf1"], set())
    finding = only_finding(check(with_virtual_functions(odd_rail(pfc=()))))
    assert (finding.label, finding.commands) == ("vf1", ("mlnx_qos -i rail1 --pfc 0,0,0,1,0,0,0,0",))
    finding = only_finding(check(with_virtual_functions(odd_rail(state="DOWN"))))
    assert (finding.severity, finding.summary) == (
        "critical",
        "vf1: physical port rail1 is down, so the rail has lost its link",
    )


@pytest.mark.parametrize(("layer", "counter"), [("Ethernet", "rx_crc_errors_phy"), ("InfiniBand", "symbol_error")])
def test_errors_on_the_wire_reach_the_virtual_function(layer, counter):
    finding = only_finding(grown(with_virtual_functions(gpu_server(2, link_layer=layer)), **{counter: 5000}))
    assert (finding.rule, finding.label) == ("rdma-link-errors", "vf1")


def test_more_virtual_functions_than_nccl_takes_are_cut_to_one_a_card():
    server = with_many_functions(gpu_server(2), 33)
    assert only_finding(check(server)).advice.startswith("Set NCCL_IB_HCA==vf0_1,vf1_1 ")
    assert suggested(server)["NCCL_IB_HCA"] == "=vf0_1,vf1_1"
    assert not check(server, env={"NCCL_IB_HCA": "=vf0_1,vf1_1"}).alarms


def test_a_card_with_more_virtual_functions_does_not_outvote_the_others():
    server = gpu_server(3)
    server.nics[0].firmware = "28.36.1010"
    with_many_functions(server, 3)
    for function in [nic for nic in server.nics if nic.name in ("vf1_2", "vf1_3", "vf2_2", "vf2_3")]:
        server.remove(function)
    result = check(server)
    assert {each.label for each in result.findings if each.rule == "rdma-firmware-mismatch"} == {
        f"vf0_{place}" for place in (1, 2, 3)
    }


def test_in_switchdev_the_virtual_functions_are_the_rails():
    result = check(spectrum_x_server())
    assert fabric(result) == as_json(result)["nccl"]["devices"] == ["vf0", "vf1"]
    assert [member.name for member in result.report.views[Rails].all[0].members] == [
        "rail0",
        *(f"rail0_p{plane}" for plane in (1, 2, 3)),
    ]


def test_switchdev_with_no_virtual_function_carries_nothing():
    finding = check(spectrum_x_server(has_functions=False)).finding("roce-gid-invalid")
    assert (finding.severity, finding.what) == ("critical", "has no GID table, so it cannot carry RoCE")


@pytest.mark.parametrize("in_pods", [("vf1",), ("vf0", "vf1")])
def test_switchdev_whose_virtual_functions_are_in_pods_is_healthy(in_pods):
    server = with_process(spectrum_x_server(), 900, "kubelet")
    server.files |= {f"{card.pci.folder}/sriov_numvfs": 1 for card in server.nics[:2]}
    busy = later(server)
    busy.nics = [nic for nic in busy.nics if nic.name not in in_pods]
    during = check(busy, state=check(server).state)
    assert (during.alarms, check(later(server, 120), state=during.state).alarms) == (set(), set())


@pytest.mark.parametrize("sign", ["interface", "RDMA port"])
def test_one_ethernet_plane_of_four_is_lost(sign):
    server = spectrum_x_server()
    if sign == "interface":
        next(nic for nic in server.nics if nic.netdev == "rail1_p2").state = "DOWN"
    else:
        server.files[f"{server.nics[1].pci.folder}/infiniband/mlx5_1/ports/9/state"] = "1: DOWN"
    finding = only_finding(check(server))
    assert finding.summary == "vf1: physical port rail1_p2 is down, so the rail has lost part of its bandwidth"


def test_one_infiniband_plane_of_four_is_lost():
    server = xdr_server()
    server.files[f"{server.nics[1].pci.folder}/infiniband/smi1/ports/3/state"] = "1: DOWN"
    assert only_finding(check(server)).summary == "mlx5_1: plane 3 is down, so the rail has lost part of its bandwidth"


def test_a_second_device_on_a_function_is_no_rail_and_shares_no_baseline():
    assert fabric(check(with_files(xdr_server(), {"/sys/class/infiniband_verbs": None}))) == ["mlx5_0", "mlx5_1"]
    finding = only_finding(grown(xdr_server(), link_downed=1))
    assert (finding.rule, finding.label) == ("rdma-link-flapping", "mlx5_1")


def test_a_baseline_from_when_two_devices_had_one_key_is_not_measured_from():
    """Its counts are those of whichever device came last, here the planes' manager."""
    server = xdr_server()
    server.nics[1].counters["link_downed"] = 5
    counts = {
        f"port {nic.pci.bdf}/1 net {number + 3} pfc ": {"link_downed": 0} for number, nic in enumerate(server.nics)
    }
    seen = tuple(
        SeenDevice("nic", nic.pci.bdf, name, gbps)
        for number, nic in enumerate(server.nics)
        for name, gbps in ((nic.name, 800), (f"smi{number}", 200))
    )
    old = State({MANUAL: (Sample(server.boot_id, server.uptime, counts),)}, seen)
    first = check(server := later(server), state=old)
    assert (first.alarms, first.results["rdma-link-flapping"]) == (set(), "skipped")
    remembered = [(each.name, each.gbps) for each in first.state.devices if each.kind == "nic"]
    assert remembered == [("mlx5_0", 800), ("mlx5_1", 800)]
    server = later(server)
    server.nics[1].counters["link_downed"] = 6
    assert check(server, state=first.state).alarms == {"rdma-link-flapping"}


def test_a_device_alone_on_its_function_keeps_its_baselines_key():
    server = gpu_server(1, link_layer="InfiniBand")
    counts = {f"port {server.nics[0].pci.bdf}/1 net 3 pfc ": {"link_downed": 0}}
    after = later(server)
    changed(after.nics[0], name="renamed", counters={"link_downed": 1})
    old = State({MANUAL: (Sample(server.boot_id, server.uptime, counts),)})
    assert check(after, state=old).alarms == {"rdma-link-flapping"}


def test_physical_functions_that_were_remembered_in_switchdev_give_way_to_the_virtual_ones():
    server = spectrum_x_server()
    old = State(devices=tuple(SeenDevice("nic", nic.pci.bdf, nic.name, 200) for nic in server.nics[:2]))
    result = check(server, state=old)
    assert (result.alarms, [each.name for each in result.state.devices if each.kind == "nic"]) == (
        set(),
        ["vf0", "vf1"],
    )


def test_two_rails_on_one_function_each_keep_their_own_rate():
    config = '[nics]\nfabric = ["mlx5_*"]'
    server = gpu_server(1)
    state = check(server, config=config).state
    second = dataclasses.replace(server.nics[0], name="mlx5_1", netdev="ib1", link_layer="InfiniBand", gbps=100)
    server.nics.append(second)
    state = check(server, config=config, state=state).state
    assert "rdma-rate-degraded" not in check(server, config=config, state=state).alarms
    second.gbps = 50
    assert check(server, config=config, state=state).finding("rdma-rate-degraded").summary == (
        "mlx5_1: the link runs at 50 Gb/s, but ran at 100 before"
    )


def test_data_direct_needs_one_iommu_group():
    result = check(gb300_server(groups=(7, 8)))
    assert result.alarms == {"pcie-acs-redirect"}
    assert result.finding("pcie-acs-redirect").commands == ("rdma_topo write-grub-acs",)


def test_data_direct_pairs_each_gpu_with_its_own_nic():
    assert placed(check(gb300_server())) == [("mlx5_1", "PIX"), ("mlx5_0", "PIX")]


def test_probe_takes_the_data_direct_path():
    options = {"--use_cuda_bus_id", "--use_cuda_dmabuf"}
    views = check(gb300_server()).report.views
    plan, _ = plans_for(views, Perftest("ib_write_bw", frozenset({*options, "--use_data_direct"})), [])
    assert (plan.gpu, plan.gpu_options[1:]) == ("GPU1", ("--use_cuda_dmabuf", "--use_data_direct"))
    assert "--use_data_direct" in plans_for(views, Perftest("ib_write_bw", frozenset(options)), [])[0].why_no_gpu


def test_probe_blames_no_slot_for_a_switchs_uplink():
    from_host = check_probe(xdr_server(), 400, memory="host").finding("rdma-bandwidth-low")
    assert from_host.severity == "info" and "designed this way" in from_host.advice


def test_probe_to_a_gpu_is_held_to_the_gpus_link_and_not_to_the_uplink():
    server = xdr_server()
    gpu = server.gpus[0]
    gpu.pci.link = (2.5, 16)
    on_gen5 = check_probe(server, 400).finding("rdma-bandwidth-low")
    assert (on_gen5.severity, on_gen5.advice) == ("info", "Nothing to do. The board is designed this way.")
    gpu.pci.max_link = gpu.port.max_link = (64, 16)
    assert only_finding(check_probe(server, 400)).what == "it carries less than 90% of its line rate"
    assert not check_probe(server, 760).findings


def test_probe_takes_no_made_up_link_for_a_ceiling():
    guest = changed(gpu_server(1), is_guest=True)
    guest.nics[0].pci.link = guest.nics[0].pci.max_link = (2.5, 1)
    assert only_finding(check_probe(guest, 100)).what == "it carries less than 90% of its line rate"


def test_a_hypervisor_is_healthy():
    server = gpu_server(2)
    server.add_nic(server.root_port(), gbps=100, pfc=())
    for part in (*server.gpus, *server.nics[:2]):
        part.pci.driver, part.pci.iommu, part.port.acs = "vfio-pci", "DMA", 0x1D
    server.files |= dict.fromkeys(("/sys/class/infiniband/mlx5_0", "/sys/class/infiniband/mlx5_1", "/proc/driver"))
    assert not check(with_files(server, {"/commands/nvidia-smi_-q_-x": None})).alarms


def test_a_storage_card_does_not_take_the_place_of_a_lost_rail():
    server = gpu_server(2)
    server.add_nic(server.root_port(), pfc=(), mtu=1500)
    before = check(server)
    server.remove(server.nics[1])
    after = check(later(server), state=before.state)
    assert (before.alarms, after.alarms, fabric(after)) == (set(), {"device-missing"}, ["mlx5_0"])


@pytest.mark.parametrize("build", [lambda: gpu_server(4), lambda: shared_switches((2, 2))])
def test_a_named_rail_that_is_gone_is_neither_moved_nor_struck_from_the_list(build):
    server = build()
    server.nccl_conf["NCCL_IB_HCA"] = whole = "=mlx5_0,mlx5_1,mlx5_2,mlx5_3"
    server.remove(server.nics[1])
    result = check(server)
    assert result.alarms == {"device-missing"} and "gpudirect-unavailable" not in result.notes
    assert suggested(server)["NCCL_IB_HCA"] == whole


def test_a_mistyped_name_is_struck_from_the_list():
    assert suggested(gpu_server(2), NCCL_IB_HCA="=mlx5_0,mlx5_11")["NCCL_IB_HCA"] == "=mlx5_0,mlx5_1"


def test_lspci_of_one_gpu_does_not_shrink_the_host_that_a_matrix_shows():
    lspci = f"{address(1)} 3D controller [0302]: NVIDIA Corporation GH100 [H100 SXM5 80GB] [10de:2330] (rev a1)\n"
    matrix = {"/commands/nvidia-smi_topo_-m": topo_matrix(2, nics=["mlx5_0", "mlx5_1"])}
    assert placed(check_files(matrix | {"/commands/lspci_-vvv": lspci})) == [("mlx5_0", "PIX"), ("mlx5_1", "PIX")]


def test_lspci_of_one_nic_does_not_shrink_it_either():
    lspci = "0000:0c:00.0 Infiniband controller [0207]: Mellanox Technologies MT2910 Family [ConnectX-7] [15b3:1021]\n"
    matrix = {"/commands/nvidia-smi_topo_-m": topo_matrix(2, nics=["mlx5_0", "mlx5_1"])}
    assert placed(check_files(matrix | {"/commands/lspci_-vvv": lspci})) == [("mlx5_0", "PIX"), ("mlx5_1", "PIX")]


@pytest.mark.parametrize(("attached", "result"), [(2, "fail"), (8, "skipped")])
def test_gpus_that_the_tool_leaves_out_are_not_missing(attached, result):
    text = re.sub("<attached_gpus>.*?</attached_gpus>", "", query_xml({}, {}))
    text = text.replace("<nvidia_smi_log>", f"<nvidia_smi_log><attached_gpus>{attached}</attached_gpus>")
    found = check_files({"/commands/nvidia-smi_-q_-x": text}, config="[expect]\ngpus = 8")
    assert found.results["device-missing"] == result


@pytest.mark.parametrize(("gpus", "on_a_switch", "rails"), [(3, True, 4), (3, False, 3), (4, True, 4)])
def test_a_nic_on_a_switch_like_the_gpus_is_a_rail_only_where_a_gpu_is_short(gpus, on_a_switch, rails):
    server = gpu_server(gpus)
    server.add_nic(server.switch() if on_a_switch else server.root_port())
    assert len(fabric(check(server))) == rails


def test_a_rail_stays_one_while_its_gpu_is_gone():
    server = gpu_server(3)
    after = later(server)
    after.remove(after.gpus[1])
    assert fabric(check(after, since=server)) == ["mlx5_0", "mlx5_1", "mlx5_2"]


@pytest.mark.parametrize(("up", "down", "is_alarm"), [(6, 2, True), (3, 1, True), (8, 2, False), (4, 4, False)])
def test_in_ibstat_equal_nics_that_complete_a_set_are_rails(up, down, is_alarm):
    text = "".join(
        f"CA 'mlx5_{number}'\n\tCA type: MT4129\n\tPort 1:\n\t\tState: {'Active' if number < up else 'Down'}\n"
        "\t\tRate: 400\n\t\tLink layer: InfiniBand\n"
        for number in range(up + down)
    )
    assert ("rdma-port-down" in check_files({"/commands/ibstat": text}).alarms) == is_alarm


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (lambda: switchless_server((0,)), "gpu-nic-root-mismatch"),
        (lambda: shared_switches((2, 1)), "gpu-nic-imbalance"),
    ],
)
def test_placement_that_a_tenant_cannot_change_is_a_note(build, rule):
    on_aws = build()
    on_aws.nics[0].pci.vendor = 0x1D0F
    assert (severity(check(build()), rule), severity(check(on_aws), rule)) == ("warning", "info")


@pytest.mark.parametrize(
    ("counter", "rise", "is_alarm"),
    [
        ("retrans_pkts", 10**6, False),
        ("retrans_timeout_events", 600, False),
        ("retrans_timeout_events", 601, True),
        ("unresponsive_remote_events", 1, True),
    ],
)
def test_efas_counters(counter, rise, is_alarm):
    server = efa_server()
    path = f"{port_folder(server.nics[0])}/hw_counters/{counter}"
    result = check(with_files(later(server), {path: rise}), since=with_files(server, {path: 0}))
    assert ("rdma-transport-errors" in result.alarms) == is_alarm


def test_efas_plugin_off_the_path_is_a_fault_only_in_a_job():
    server = efa_server()
    with_plugin(server, OFI)
    assert (check(server).alarms, transport(check(server))) == (set(), "unknown")
    assert OFI in check_job_view(server).finding("nccl-tcp-fallback").advice


def test_a_job_needs_the_efa_devices_of_its_gpus():
    server = with_files(efa_server(), {"/dev/infiniband/uverbs1": None})
    env = with_plugin(server, OFI)
    assert check_job_view(server, env=env).alarms == {"nccl-hca-selection"}
    assert not check_job_view(server, env=env | {"CUDA_VISIBLE_DEVICES": "0"}).alarms


def suggested(server, **env):
    return {each.name: each.value for each in suggest(check(server, env=env).report.views)}


def test_googles_plugin_is_never_replaced():
    assert "NCCL_NET" not in suggested(gpu_server(1), NCCL_NET="gIB")
    on_google = gpu_server(1)
    on_google.nics[0].pci.vendor = 0x1AE0
    assert "NCCL_NET" not in suggested(on_google)


def test_slingshot_is_fabric_and_needs_its_plugin():
    server = with_files(gpu_server(2), {"/sys/class/infiniband": None})
    for nic in server.nics:
        nic.pci.vendor, nic.pci.device, nic.pci.driver = 0x17DB, 0x0501, "cxi_ss1"
    result = check(server)
    assert (fabric(result), result.alarms) == ([nic.pci.bdf for nic in server.nics], set())
    assert "Slingshot needs its plugin" in only_finding(check_job_view(server)).what
    assert suggested(server)["FI_PROVIDER"] == "cxi"


@pytest.mark.parametrize(("nics", "graded"), [(2, "info"), (1, "warning")])
def test_the_dies_of_an_mi250x_share_a_slingshot_nic(nics, graded):
    server = with_files(Server(sockets=1), {"/sys/class/infiniband": None})
    for number in range(4):
        switch = server.switch()
        server.add_gpu(switch, 0x1002, 0x0380, "amdgpu").pci.device = 0x7408
        if number % 2 and len(server.nics) < nics:
            changed(server.add_nic(switch).pci, vendor=0x17DB, device=0x0501, driver="cxi_ss1")
    assert severity(check(server), "gpu-nic-root-mismatch") == graded


@pytest.mark.parametrize("model", ["NVIDIA GeForce RTX 4090", "NVIDIA GB10"])
def test_a_gpu_without_gpudirect_gets_no_advice_to_turn_it_on(model):
    server = switchless_server()
    for path, content in server.tree().files.items():
        if b"NVIDIA H100" in content:
            server.files[path] = content.replace(b"NVIDIA H100", model.encode())
    result = check(server)
    assert (as_json(result)["nccl"]["gpudirect"], result.alarms) == (False, set())
    assert "no GPUDirect RDMA" in result.finding("gpudirect-unavailable").what
    assert "GDR_LEVEL" not in json.dumps([as_json(result)["findings"], suggested(server)])


def test_the_report_holds_what_verbs_says():
    verbs = as_json(check(with_verbs(gpu_server(1), ["mlx5_0"])))["nics"][0]["verbs"]
    assert (verbs["listed"], verbs["limits"]["max_qp"]) == (True, 8)
    assert verbs["ports"] == [
        {"port": 1, "state": "ACTIVE", "lanes": 4, "lane_gbps": 100, "mtu": 4096, "max_mtu": 4096}
    ]


@pytest.mark.parametrize("asker", ["pyverbs", "ibv_devinfo"])
def test_devices_that_verbs_does_not_list_are_a_fallback(asker):
    server = broadcom_server()
    if asker == "pyverbs":
        with_verbs(server, [], REFUSAL)
    else:
        tool = "/commands/ibv_devinfo_-v"
        server.files |= {tool: "", f"{tool}.status": "255", f"{tool}.err": f"{REFUSAL}\nNo IB devices found\n"}
    finding = only_finding(check(server))
    assert (finding.rule, finding.evidence[1]) == ("nccl-tcp-fallback", REFUSAL)


def test_one_device_that_verbs_does_not_list_is_left_out():
    finding = only_finding(check(with_verbs(gpu_server(2), ["mlx5_0"], REFUSAL)))
    assert finding.rule == "nccl-hca-selection" and REFUSAL in finding.evidence[1]


def test_the_librarys_list_beats_the_files_but_only_for_that_library():
    unseen_provider = with_files(gpu_server(1), {f"{LIBRARIES}/libibverbs": None})
    assert transport(check(with_verbs(unseen_provider, ["mlx5_0"]))) == "rdma"
    assert transport(check(with_verbs(gpu_server(1), [], library="/venv/pyverbs.libs/libibverbs.so"))) == "rdma"


def test_a_port_that_most_equal_nics_use_is_a_rail():
    server = gpu_server(3, link_layer="InfiniBand")
    for nic, state in zip(server.nics, ("4: ACTIVE", "1: DOWN", "4: ACTIVE"), strict=True):
        second = port_folder(nic)[:-1] + "2"
        server.files |= {f"{second}/state": state, f"{second}/link_layer": "InfiniBand", f"{second}/rate": "400 Gb/sec"}
    assert only_finding(check(server)).label == "mlx5_1:2"


def test_a_broadcom_table_on_the_wrong_priority_is_remapped():
    server = with_answer(broadcom_server(), "dcb_rail1", apps=[[3, 5, 4791]])
    assert only_finding(check(server)).commands[0] == "dcb app replace dev rail1 dgram-port-prio 4791:3"


def test_gres_lines_can_have_a_type(hostcheck, tmp_path):
    command = ("affinity", "--from", gpu_server(2).write(tmp_path), "--format", "gres", "--gres-type")
    lines = [line for line in hostcheck(*command, "h100").out.splitlines() if not line.startswith("#")]
    assert len(lines) == 2 and all("Name=gpu Type=h100 File=/dev/nvidia" in line for line in lines)
    assert "takes one word" in hostcheck(*command, "h100 Count=9").err


def test_storage_cards_do_not_stand_in_for_a_rail_that_was_gone_before_the_first_run():
    server = gpu_server(4)
    for _ in range(2):
        server.add_nic(server.root_port(), pfc=(), mtu=1500)
    rails = fabric(check(server))
    server.remove(server.nics[1])
    result = check(server)
    assert len(rails) == 4 and len(fabric(result)) == 3 and result.alarms == {"gpu-nic-root-mismatch"}


@pytest.mark.parametrize(
    ("rates", "alarms"),
    [
        ([400] * 6 + [0, 0], {"rdma-port-down"}),
        ([400] * 6 + [200, 0], {"rdma-port-down", "rdma-rate-degraded"}),
        ([400] * 8 + [200, 200, 0, 0], set()),
        ([400] * 3 + [0], set()),
    ],
)
def test_in_ibstatus_a_set_of_eight_is_the_rails(rates, alarms):
    text = "".join(
        f"Infiniband device 'mlx5_{number}' port 1 status:\n\tstate:\t{'4: ACTIVE' if rate else '1: DOWN'}\n"
        f"\trate:\t{rate or 10} Gb/sec (4X NDR)\n\tlink_layer:\tInfiniBand\n"
        for number, rate in enumerate(rates)
    )
    assert check_files({"/commands/ibstatus": text}).alarms == alarms


def test_broadcom_with_only_roces_udp_port_mapped_was_never_set_up():
    half_done = {"pfc": [], "apps": [[3, 3, 4791]]}
    assert check(broadcom_server(half_done, pause=True)).alarms == {"pfc-disabled"}
    assert not check(broadcom_server(half_done, pause=False)).alarms


def test_a_network_that_jobs_bring_is_no_mistake_on_the_host():
    assert not check(changed(gpu_server(1), nccl_conf={"NCCL_NET": "gIB"})).alarms
    assert check(changed(gpu_server(1), nccl_conf={"NCCL_NET": "RDMA"})).alarms == {"nccl-setting-invalid"}


def test_an_nvidia_smi_that_lacks_its_library_fails(hostcheck, tmp_path):
    (tmp_path / "smi").write_text("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.\n")
    assert "gpu-driver-unresponsive" in hostcheck("run", "--from", tmp_path / "smi").out


def test_a_virtual_functions_card_is_not_called_a_switch():
    server = gpu_server(2)
    server.nics[1].pci.link = (32, 8)
    assert only_finding(check(with_virtual_functions(server))).label == "vf1"


def test_gb10s_narrow_links_are_as_built():
    server = gpu_server(1)
    server.gpus[0].pci.link = (2.5, 1)
    server.nics[0].pci.link = server.nics[0].pci.max_link = (32, 4)
    assert "pcie-link-degraded" in check(server).alarms
    server.gpus[0].pci.device = 0x2E12
    assert "pcie-link-degraded" not in check(server).alarms


def test_one_broadcom_rail_without_the_others_dscp_entry():
    bare = {"apps": [[3, 3, 4791]]}
    finding = only_finding(check(broadcom_server(**bare)))
    assert (finding.rule, finding.label) == ("qos-inconsistent", "mlx5_1")
    assert any("dscp-prio 26:3" in str(step) or "26:3" in step.argv for step in finding.steps)
    assert not check(broadcom_server(bare)).alarms
    assert not check(broadcom_server(apps=[], firmware_managed=True)).alarms


def test_pollara_with_no_drop_priorities_and_pause_off():
    server = pollara_server()
    server.nics[1].pause = False
    finding = only_finding(check(server))
    assert (finding.rule, finding.label, finding.severity) == ("pfc-disabled", "mlx5_1", "warning")
    assert finding.commands == ("nicctl update port -p 4242-1 --pause-type pfc --rx-pause enable --tx-pause enable",)
    for nic in server.nics:
        nic.pause = False
    assert {each.severity for each in check(server).findings} == {"info"}


@pytest.mark.parametrize(("status", "count"), [("Disabled", 1), ("Enabled", 0)])
def test_pollaras_ecn_is_turned_on_with_nicctl(status, count):
    server = with_files(pollara_server(), {"/commands/nicctl_show_dcqcn": f"Status : {status}\n"})
    assert sum("nicctl update dcqcn" in each.advice for each in check(server).findings) == count


def test_gb10_is_known_by_its_id_where_no_driver_names_it():
    server = with_files(gpu_server(1), {"/sys/module/nvidia_peermem": None})
    assert "gpudirect-unavailable" in check(server).alarms
    server.gpus[0].pci.device = 0x2E12
    assert "gpudirect-unavailable" not in check(server).alarms


def test_one_gpu_at_the_start_of_a_pci_domain_does_not_make_a_host_azure():
    server = gpu_server(2)
    for number, gpu in enumerate(server.gpus, 1):
        assert check(server).report.views[Devices].cloud is None
        address = f"000{number}:00:00.0"
        gpu.pci.bdf, gpu.pci.folder = address, gpu.pci.folder.replace(gpu.pci.bdf, address)
    assert check(server).report.views[Devices].cloud == AZURE
