import re

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.config import parse_config, suggestion
from hostcheck.rules.known_bad import is_among, packaged_entries
from hostcheck.rules.views.nccl.software import TITLES
from hostcheck.rules.views.releases.conditions import CONDITIONS
from hostcheck.site_entries import site_entries
from tests.builder import LIBRARIES, gpu_server
from tests.checking import check, check_job_view
from tests.fleets import compare
from tests.golden import assert_messages
from tests.gpu_texts import KFD, kfd_files
from tests.nccl_logs import info, rank_lines
from tests.places import CHECKOUT
from tests.platforms import add_function
from tests.rules.results import as_json, check_files, check_log, severity
from tests.rules.servers import changed, shared_switches, switchless_server, with_files, with_nccl, with_process
from tests.software_hosts import (
    OLD_PLACE,
    RCCL,
    aws_server,
    broadcom_server,
    in_container,
    nvidia_server,
    with_driver,
    with_rank,
    without_old_place,
)

RULE = "known-bad-version"
ENTRIES = {entry.id: entry for entry in packaged_entries()}
B200, GB200, GH200, A100, CONNECTX_8 = 0x2901, 0x2941, 0x2342, 0x20B2, 0x1023
OPEN_MODULE = {"/proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.133.20"}
LARGE, NO_GPUDIRECT = {"WORLD_SIZE": 144}, {"NCCL_NET_GDR_LEVEL": "LOC"}


def job(release, env=None, **server):
    return with_rank(nvidia_server(**server), release, env)


def roce_job(release, env=None):
    return job(release, env, link_layer="Ethernet")


def amd_job(release, rocm="6.4.1", env=None):
    server = with_files(broadcom_server(rdma_core="63.0"), {"/opt/rocm/.info/version": f"{rocm}-83\n"})
    return with_rank(server, release, env, path=RCCL, opens=["/dev/kfd"])


def without_numa(server):
    server.nics[0].pci.node = -1
    return server


def grace(server):
    server.gpus[0].pci.device = server.gpus[1].pci.device = GH200
    return server


def with_sys_nice(server):
    server.files["/proc/5000/status"] = server.files["/proc/5000/status"].replace("CapEff:\t0", "CapEff:\t800000")
    return server


def with_fabric_manager(release):
    server = nvidia_server()
    changed(server.root_port(), vendor=0x10DE, class_id=0x0680)
    stanza = "Package: nvidia-fabricmanager-{}\nStatus: {}\nVersion: {}-1\n\n"
    packages = stanza.format(535, "deinstall ok config-files", "535.1.1") + stanza.format(
        570, "install ok installed", release
    )
    return with_files(server, {"/var/lib/dpkg/status": packages})


def pollara(firmware):
    server = nvidia_server(firmware=firmware)
    for nic in server.nics:
        nic.pci.driver = "ionic"
    return server


def with_second_port(server):
    add_function(server, server.nics[0], 1, name="mlx5_9", netdev="rail9", address=None)
    return server


def with_spcx(server):
    return with_files(server, {f"{LIBRARIES}/libnccl-net-spcx.so": ""})


def with_xgmi(bandwidth, rocm="5.7.1"):
    server = amd_job("2.17.1", rocm)
    server.files |= kfd_files([0, 1], lambda a, b: bandwidth)
    for node, gpu in enumerate(server.gpus, 2):
        path = f"{KFD}/{node}/properties"
        server.files[path] = re.sub(
            r"location_id \d+", f"location_id {int(gpu.pci.bdf[5:7], 16) << 8}", server.files[path]
        )
    return server


def with_free_cma(kilobytes):
    meminfo = f"MemTotal: 127600000 kB\nCmaTotal: 32768 kB\nCmaFree: {kilobytes} kB\n"
    return with_files(changed(nvidia_server(), kernel="7.0.0-31-generic"), {"/proc/meminfo": meminfo})


def geforce(driver, gpus=2):
    server = with_driver(nvidia_server(gpus), driver)
    for path, text in server.tree().files.items():
        if b"H100" in text:
            server.files[path] = re.sub(rb"\n\t Link.*", b"", text.replace(b"H100", b"GeForce RTX 3090"))
    return server


def mixed(release, *gpu_ids):
    env = {"SLURM_JOB_ID": 4711}
    return [changed(job(release, env, gpu_id=each), hostname=f"gpu-{place}") for place, each in enumerate(gpu_ids)]


VENDOR_PROVIDER = {"/etc/ld.so.conf": "/usr/local/lib\n", "/usr/local/lib/libbnxt_re-rdmav34.so": ""}
# By entry: a host that has it, then near misses.
HOSTS = {
    "nccl-ll-hang": lambda: [job("2.4.2"), job("2.4.6")],
    "nccl-launch-blocking-hang": lambda: [job("2.14.3"), job("2.17.1")],
    "nccl-ll128-wrong-results": lambda: [
        job("2.18.1", {"NCCL_PROTO": "Simple,LL128"}),
        job("2.18.3"),
        job("2.18.1", {"NCCL_PROTO": "^LL128"}),
        job("2.18.1", {"NCCL_PROTO": "simple"}),
        job("2.18.1", {"NCCL_IB_PCI_RELAXED_ORDERING": 0}),
        with_rank(shared_switches(gpus=2), "2.18.1"),
    ],
    "nccl-shares-a-nic": lambda: [
        with_rank(shared_switches(gpus=2), "2.18.3"),
        with_rank(shared_switches(gpus=2), "2.18.5"),
        job("2.18.3"),
    ],
    "nccl-takes-gid-0": lambda: [roce_job("2.20.5"), roce_job("2.21.5"), roce_job("2.20.5", {"NCCL_IB_GID_INDEX": 3})],
    "nccl-gid-search-gives-up": lambda: [in_container(roce_job("2.25.1"), True), in_container(roce_job("2.25.1"))],
    "nccl-overlooks-peermem": lambda: [
        without_old_place(job("2.22.3")),
        without_old_place(job("2.23.4")),
        job("2.22.3"),
        with_files(without_old_place(job("2.22.3")), OPEN_MODULE),
        with_files(without_old_place(job("2.22.3")), {"/sys/module/nvidia_peermem": None}),
    ],
    "nccl-crash-without-numa": lambda: [without_numa(job("2.22.3")), without_numa(job("2.23.4")), job("2.22.3")],
    "nccl-before-blackwell": lambda: [job("2.24.3", gpu_id=B200), job("2.25.1", gpu_id=B200), job("2.24.3")],
    "nccl-mixed-hosts-hang": lambda: [
        mixed("2.25.1", A100, B200),
        mixed("2.26.2", A100, B200),
        mixed("2.25.1", A100, A100),
    ],
    "nccl-cross-nic-rings": lambda: [job("2.25.1", {"NCCL_CROSS_NIC": 1}), job("2.25.1", {"NCCL_CROSS_NIC": 2})],
    "nccl-roce-ece": lambda: [
        roce_job("2.26.2"),
        roce_job("2.26.3"),
        roce_job("2.26.2", {"NCCL_IB_ECE_ENABLE": 0}),
        job("2.26.2"),
        roce_job("2.26.2", {"NCCL_IB_DISABLE": 1}),
        roce_job("2.26.2", {"WORLD_SIZE": 8}),
    ],
    "nccl-roce-ece-always-on": lambda: [roce_job("2.22.3", {"NCCL_IB_ECE_ENABLE": 0}), roce_job("2.23.4")],
    "nccl-uneven-all-to-all-hang": lambda: [job("2.8.3"), job("2.8.4")],
    "nccl-nvls-two-port-cards": lambda: [
        with_second_port(job("2.19.3")),
        with_second_port(job("2.19.3", {"NCCL_NVLS_ENABLE": 0})),
        job("2.19.3"),
    ],
    "nccl-all-to-all-connect-hang": lambda: [job("2.19.1", LARGE), job("2.19.1", LARGE | {"NCCL_CUMEM_ENABLE": 0})],
    "nccl-arm-hang": lambda: [job("2.29.2", gpu_id=GH200), job("2.29.3", gpu_id=GH200), job("2.29.2")],
    "spcx-corrupts-all-to-all": lambda: [with_spcx(job("2.30.7", {"NCCL_NET_PLUGIN": "spcx"})), job("2.30.7")],
    "rccl-all-to-all-hang": lambda: [with_xgmi(None), with_xgmi(64000), with_xgmi(None, "6.0.0")],
    "ofi-plugin-small-message-hang": lambda: [aws_server("1.20.0"), aws_server("1.21.0")],
    "ofi-plugin-leaks-at-teardown": lambda: [aws_server("1.18.0"), aws_server("1.21.0")],
    "kernel-handover-memory": lambda: [with_free_cma(9_752_000), with_free_cma(30_000)],
    "nvidia-545-geforce-hang": lambda: [geforce("545.23.08"), geforce("535.129.03"), geforce("545.23.08", gpus=1)],
    "nccl-host-memory-in-docker": lambda: [
        in_container(job("2.24.3")),
        job("2.24.3"),
        with_sys_nice(in_container(job("2.24.3"))),
        with_driver(in_container(job("2.24.3")), "550.90.07"),
    ],
    "nccl-grace-without-gpudirect": lambda: [
        with_rank(grace(switchless_server()), "2.26.6"),
        with_rank(grace(switchless_server()), "2.26.6", {"NCCL_NET_GDR_C2C": 1}),
        with_rank(switchless_server(), "2.26.6"),
    ],
    "nccl-nvlink-all-to-all-hang": lambda: [
        job("2.26.3", LARGE, gpu_id=GB200),
        job("2.26.3", {"WORLD_SIZE": 80}, gpu_id=GB200),
        job("2.26.3", LARGE, gpu_id=B200),
    ],
    "nccl-ampere-graph-search": lambda: [job("2.27.3", gpu_id=A100), job("2.24.3", gpu_id=A100), job("2.27.3")],
    "nccl-proxy-ordering-hang": lambda: [job("2.28.7", LARGE), job("2.28.9", LARGE), job("2.28.7")],
    "nccl-gb200-hang-without-gpudirect": lambda: [
        job("2.28.9", NO_GPUDIRECT, gpu_id=GB200, nic_id=CONNECTX_8),
        job("2.28.9", gpu_id=GB200, nic_id=CONNECTX_8),
        job("2.28.9", NO_GPUDIRECT, gpu_id=GB200),
        job("2.29.2", NO_GPUDIRECT, gpu_id=GB200, nic_id=CONNECTX_8),
    ],
    "nccl-pxn-hang": lambda: [job("2.30.4"), job("2.30.7"), roce_job("2.30.4"), job("2.30.4", {"NCCL_PXN_DISABLE": 1})],
    "rccl-overlooks-peer-memory": lambda: [
        without_old_place(amd_job("2.20.5")),
        without_old_place(amd_job("2.21.5")),
        amd_job("2.20.5"),
    ],
    "rccl-needs-scratch-setting": lambda: [
        amd_job("2.27.7", "6.3.3"),
        amd_job("2.27.7", "6.4.0"),
        amd_job("2.27.7", "6.3.3", {"HSA_NO_SCRATCH_RECLAIM": 1}),
    ],
    "efa-installer-too-old": lambda: [
        with_rank(aws_server(installer="1.28.0"), "2.19.3"),
        with_rank(aws_server(installer="1.29.0"), "2.19.3"),
        with_rank(aws_server(installer="1.28.0"), "2.18.5"),
    ],
    "ofi-plugin-sorts-efa-wrongly": lambda: [
        aws_server("1.12.0", "1.35.0"),
        aws_server("1.11.1", "1.35.0"),
        aws_server("1.12.0", "1.34.0"),
    ],
    "ofi-plugin-leaks-memory": lambda: [aws_server("1.17.2"), aws_server("1.17.3")],
    "ofi-plugin-multi-receive": lambda: [
        with_rank(aws_server("1.19.1"), "2.30.7", {"OFI_NCCL_EAGER_MAX_SIZE": -1}),
        with_rank(aws_server("1.19.1"), "2.30.7"),
    ],
    "libefa-too-old": lambda: [
        aws_server(rdma_core="58.0", needs=b"EFA_1.4"),
        aws_server(rdma_core="59.0", needs=b"EFA_1.4"),
        aws_server(rdma_core="58.0"),
    ],
    "nvidia-595-refuses-efa": lambda: [
        aws_server(driver="595.91.07", gpu_id=GB200),
        aws_server(driver="580.173.02", gpu_id=GB200),
        aws_server(driver="595.91.07", gpu_id=B200),
        with_driver(nvidia_server(gpu_id=GB200), "595.91.07"),
    ],
    "fabric-manager-mismatch": lambda: [with_fabric_manager("570.133.21"), with_fabric_manager("570.133.20")],
    "bnxt-provider-abi": lambda: [
        broadcom_server(6),
        broadcom_server(1),
        with_files(broadcom_server(6), VENDOR_PROVIDER),
    ],
    "bnxt-provider-threads": lambda: [
        broadcom_server(rdma_core="50.0"),
        broadcom_server(rdma_core="63.0"),
        broadcom_server(rdma_core="50.0", model=0x1750),
    ],
    "thor-2-firmware-without-mori": lambda: [
        broadcom_server(firmware="231.2.63.0"),
        broadcom_server(firmware="232.0.155.5"),
        broadcom_server(firmware="235.2.86.0"),
        nvidia_server(firmware="231.2.63.0"),
    ],
    "pollara-firmware-without-mori": lambda: [pollara("1.117.1-a-63"), pollara("1.117.5-a-45")],
}
SITE = """
[[known_bad]]
id = "our-firmware"
component = "nic-firmware"
releases = "28.39"
level = "alarm"
nic = "15b3:1021"
with = { kernel = "from 6.8" }
symptom = "drops its link under load"
fixed = "28.43.2026"
source = "ticket 4711"
"""


def as_fields(entry):
    return {"with" if key == "beside" else key: value for key, value in entry._asdict().items() if value}


def reported(entry, host):
    """Its severity. An entry that is not reported by itself is raised to a note, as a site could."""
    if isinstance(host, list):
        findings = [each for each in compare(host).findings if f"{entry.id}:" in str(each.evidence)]
    else:
        lines = [f"{key} = {value!r}\n" for key, value in (as_fields(entry) | {"level": "note"}).items()]
        result = check(host, config="".join(["[[known_bad]]\n", *lines]) if entry.level == "none" else "")
        findings = [each for each in result.findings if entry.id in each.subjects]
    assert all(entry.source in " ".join(each.evidence) for each in findings)
    return next((each.severity for each in findings), None)


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=list(ENTRIES))
def test_an_entry_fires_on_a_host_that_has_it_and_on_no_near_miss(entry):
    sick, *near_misses = HOSTS[entry.id]()
    assert reported(entry, sick) == ("warning" if entry.level == "alarm" else "info")
    assert [reported(entry, host) for host in near_misses] == [None] * max(len(near_misses), 1)
    if entry.level == "none":
        assert entry.id not in check(sick).subjects(RULE)


def test_every_entry_is_well_formed():
    assert site_entries([as_fields(entry) for entry in packaged_entries()], suggestion) == list(ENTRIES.values())


def test_the_manual_names_every_component_and_condition():
    manual = (CHECKOUT / "docs/config.md").read_text()
    assert [name for name in (*TITLES, *CONDITIONS) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("releases", "inside", "outside"),
    [
        ("2.18.1", [(2, 18, 1)], [(2, 18, 10), (2, 18), ()]),
        ("595", [(595, 91, 7)], [(59,), (596,)]),
        ("to 2.4", [(2, 4, 8), (1,)], [(2, 10), ()]),
        ("before 1.29", [(1, 28, 9)], [(1, 29, 0)]),
        ("from 1.35", [(1, 35), (2, 0)], [(1, 4)]),
        ("2.9 to 2.10.3, 3", [(2, 9), (2, 10, 3), (3, 1)], [(2, 8, 9), (2, 10, 4)]),
    ],
)
def test_ranges(releases, inside, outside):
    assert [release for release in inside + outside if is_among(release, releases)] == inside


def test_a_healthy_host_and_a_recent_job_pass_in_silence():
    for server in (gpu_server(2), job("2.30.7"), aws_server()):
        result = check(server)
        assert (result.results[RULE], result.subjects(RULE)) == ("pass", set())


def test_an_input_that_shows_no_release_is_no_pass():
    matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV18\t0-7\nGPU1\tNV18\t X \t0-7\n"
    result = check_files({"/commands/nvidia-smi_topo_-m": matrix})
    assert (len(as_json(result)["gpus"]), result.results[RULE]) == (2, "skipped")


def test_the_hosts_own_nccl_is_a_note_until_a_job_takes_it_and_nothing_under_kubelet():
    server = with_nccl(nvidia_server(gpu_id=B200), "2.24.3")
    assert (severity(check(server), RULE), severity(check_job_view(server), RULE)) == ("info", "warning")
    assert not check(with_process(server, 800, "kubelet")).subjects(RULE)


def test_an_overlooked_module_is_one_finding_and_no_gpudirect():
    result = check_job_view(without_old_place(job("2.22.3")), pid=5000)
    assert (result.alarms, as_json(result)["nccl"]["gpudirect"]) == ({RULE}, False)


def test_it_is_unchecked_where_the_modules_place_is_unknown():
    misses = '{"format": 1, "complete": true, "misses": {"stat %s/nv_mem/version": "%s"}}'
    for why, expected in (("not in the capture", "skipped"), ("needs root", "skipped")):
        server = with_files(without_old_place(job("2.22.3")), {"/capture.json": misses % (OLD_PLACE, why)})
        assert check(server).results[RULE] == expected


def test_a_container_may_have_broadcoms_provider_in_the_stock_place():
    def rank(*opens):
        return in_container(with_rank(broadcom_server(6, "63.0"), "2.27.7", path=RCCL, opens=["/dev/kfd", *opens]))

    assert "bnxt-provider-abi" in check_job_view(rank(), pid=5000).subjects(RULE)
    assert not check_job_view(rank("/dev/infiniband/uverbs0"), pid=5000).subjects(RULE)


def test_a_rank_that_has_opened_the_nic_clears_the_hosts_broadcom_provider():
    server = with_rank(broadcom_server(6, "63.0"), "2.27.7", path=RCCL, opens=["/dev/kfd", "/dev/infiniband/uverbs0"])
    assert not check(server).subjects(RULE)
    assert "bnxt-provider-abi" in check(in_container(server)).subjects(RULE)


def test_notes_fold_and_a_silence_takes_only_its_entry():
    server = roce_job("2.25.1", {"NCCL_CROSS_NIC": 1})
    assert [each.subjects for each in check(server).findings if each.rule == RULE] == [
        ("pid:5000", "nccl-cross-nic-rings", "nccl-roce-ece")
    ]
    result = check(server, config=f'[[silence]]\nrule = "{RULE}"\nsubject = "nccl-roce-ece"\nreason = "measured"')
    assert result.subjects(RULE) == {"pid:5000", "nccl-cross-nic-rings"}
    assert (len(result.report.outcome.silenced), result.report.config_notes) == (1, ())


def test_a_site_adds_an_entry_which_a_masked_snapshot_keeps(hostcheck, tmp_path):
    assert check(gpu_server(1), config=SITE).alarms == {RULE}
    assert not check(changed(gpu_server(1), kernel="5.15.0"), config=SITE).alarms
    capture = with_files(gpu_server(1), {"/etc/hostcheck/conf.d/bad.toml": SITE}).write(tmp_path / "host")
    made = hostcheck("snapshot", "--from", capture, "--mask", tmp_path / "masked.tar.gz")
    assert made.status == 0 and "masking changed" not in made.err
    ran = hostcheck("run", "--from", tmp_path / "masked.tar.gz")
    assert f"WARNING {RULE}" in ran.out and "our-firmware" not in ran.out and "4711" not in ran.out


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[[known_bad]]", "[known_bad]", "two brackets"),
        ("releases =", "release =", 'did you mean "releases"'),
        ('"28.39"', "28.39", "releases must be a text"),
        ('"28.39"', '"< 28.39"', "is not a range"),
        ('"nic-firmware"', '"firmware"', 'did you mean "nic-firmware"'),
        ('"alarm"', '"critical"', "there are alarm, note, none"),
        ('source = "ticket 4711"', "", "it needs source"),
        ('fixed = "28.43.2026"', "", "fixed or the key workaround"),
        ('nic = "15b3:1021"', 'when = ["rocee"]', 'did you mean "roce"'),
        ('nic = "15b3:1021"', 'set = { PATH = ".*" }', "does not read the variable PATH"),
        ('nic = "15b3:1021"', 'unless = { NCCL_ALGO = "(" }', "not a regular expression"),
    ],
)
def test_a_bad_entry_is_refused_with_the_cause(old, new, cause):
    with pytest.raises(InputError, match=f"site.toml: .*{cause}"):
        parse_config([("site.toml", SITE.replace(old, new))])


def log_of(release, *first, host="n1", **options):
    return [line.replace("2.27.7", release) for line in rank_lines(host, first=first, **options)]


def logged(*groups):
    findings = [each for each in check_log(*groups).findings if each.rule == RULE]
    return {name: each.severity for each in findings for name in each.subjects}


def test_a_log_names_the_hosts_with_the_release():
    found = logged(log_of("2.4.2", network="Socket"), log_of("2.30.7", host="n2"))
    assert found == {"n1": "warning", "nccl-ll-hang": "warning"}


def test_a_logs_settings_and_network_decide():
    cross = "NCCL_CROSS_NIC set by environment to 1."
    assert logged(log_of("2.25.1", cross)).keys() == {"n1", "nccl-cross-nic-rings", "nccl-roce-ece"}
    assert not logged(log_of("2.25.1", "NCCL_IB_ECE_ENABLE set by environment to 0."))
    assert not logged(log_of("2.25.1", cross, nodes=1))
    assert "nccl-ampere-graph-search" in logged(log_of("2.27.3", "Could not find a path for pattern 4, falling back"))
    assert "ofi-plugin-leaks-memory" in logged(log_of("2.30.7", "NET/OFI Initializing aws-ofi-nccl 1.9.1-aws"))


def test_what_a_log_does_not_show_is_no_alarm():
    assert logged(log_of("2.18.1"))["nccl-ll128-wrong-results"] == "info"
    assert "nccl-ll128-wrong-results" not in logged(log_of("2.18.1", "NCCL_PROTO set by environment to ^LL128"))
    assert "nccl-overlooks-peermem" not in logged(log_of("2.22.3"))
    assert logged(log_of("2.22.3", suffix=""))["nccl-overlooks-peermem"] == "info"


def test_the_messages():
    replaced = job("2.30.7")
    replaced.files["/proc/5000/maps"] = replaced.files["/proc/5000/maps"].replace(".so.2\n", ".so.2 (deleted)\n")
    assert_messages(
        RULE,
        an_alarm=check(without_old_place(job("2.22.3"))),
        folded_notes=check(roce_job("2.25.1", {"NCCL_CROSS_NIC": 1})),
        the_hosts_own_nccl=check(with_nccl(nvidia_server(gpu_id=B200), "2.24.3")),
        a_driver=check(aws_server(driver="595.91.07", gpu_id=GB200)),
        any_release=check(broadcom_server(6, "63.0")),
        of_the_site=check(gpu_server(1), config=SITE),
        a_replaced_library=check(replaced),
        in_a_log=check_log(log_of("2.18.1", "NCCL_IB_GID_INDEX set by environment to 3.")),
        a_log_without_a_release=check_log([info("n1", "Using network IB")]),
        across_hosts=compare(mixed("2.25.1", A100, B200)),
    )


def sites_entry(line):
    fields = 'id = "ours"\ncomponent = "kernel"\nreleases = "any"\nlevel = "alarm"\n'
    return f'[[known_bad]]\n{fields}symptom = "hangs"\nfixed = "9.0"\nsource = "ticket 12"\n{line}'


def test_a_jobs_own_variable_decides_an_entry_about_the_kernel():
    config = sites_entry('unless = { NCCL_CUMEM_ENABLE = "0" }')
    for value, alarms in ((0, set()), (1, {RULE})):
        server = job("2.27.7", {"NCCL_CUMEM_ENABLE": value})
        server.nccl_conf["NCCL_CUMEM_ENABLE"] = 0
        assert check(server, config=config).alarms == alarms


def test_an_entry_for_a_provider_passes_over_a_nic_that_has_no_rdma_device():
    server = with_files(gpu_server(2), {"/sys/class/infiniband/mlx5_0": None})
    assert RULE in check(server, config=sites_entry('nic = "mlx5"')).alarms
    assert RULE not in check(server, config=sites_entry('nic = "bnxt_re"')).alarms
