import copy
import csv
import io
import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.machine.serials import serial_in
from hostcheck.fleet.hostlist import compress, expand
from hostcheck.rules.catalogue import all_rules
from hostcheck.rules.views.fleet.drift_fields import FIELDS
from tests.builder import gpu_server
from tests.fleets import in_format_1, rack, report_of, write_reports
from tests.sick_hosts import FAULTS

SMI = "/commands/nvidia-smi_-q_-x"
NEWER_FIELDS = ("coverage", "not_seen", "overview", "ceiling", "serial", "parts", "rail_gbps")


def mixed_rack():
    servers = rack(7, gpus=2)
    servers[0].kernel = "6.8.0-51-generic"
    servers[1].files[SMI] = None
    servers[2].nics[1].mtu = 1500
    servers[3].nics[1].state = "DOWN"
    return servers


@pytest.fixture(scope="module")
def reports():
    return list(map(report_of, mixed_rack()))


@pytest.fixture
def compare(hostcheck, tmp_path_factory):
    def saved(reports):
        (file := tmp_path_factory.mktemp("fleet") / "all.json").write_text(json.dumps(reports))
        return file

    def run(reports, *options, before=None, config=None):
        if config:
            (file := tmp_path_factory.mktemp("config") / "site.toml").write_text(config)
            options += ("--config", file)
        return hostcheck("compare", saved(reports), *options, *(["--before", saved(before)] if before else []))

    return run


def fields(ran):
    return json.loads(ran.out)


def as_first_released(report):
    return {name: value for name, value in in_format_1(report).items() if name not in NEWER_FIELDS}


@pytest.mark.parametrize("stored", [dict, as_first_released])
def test_each_host_has_one_state_and_unseen_gpus_are_never_green(compare, reports, stored):
    by_host = fields(compare(list(map(stored, reports)), "--expect", "gpu-[01-08]", "--format=json"))["by_host"]
    assert [by_host[name] for name in sorted(by_host)] == ["warn", "partial", "warn", "fail", *["pass"] * 3, "missing"]


def test_a_fleet_with_a_host_that_was_not_seen_is_not_ok(compare, reports):
    ran = compare([reports[1], *reports[4:]])
    assert (ran.status, ran.out.split("\n")[0]) == (0, "4 hosts: PARTLY CHECKED. 1 partly checked, 3 pass.")
    assert compare(reports[4:]).out.startswith("3 hosts: OK. 3 pass.")


def test_a_report_of_a_few_rules_does_not_pass(compare, reports):
    few = reports[4] | {"checks": [each for each in reports[4]["checks"] if each["rule"].startswith("pcie")]}
    assert fields(compare([few], "--format=json"))["by_host"] == {"gpu-05": "partial"}


def test_the_text_has_the_lists_and_then_the_worst_host(compare, reports):
    lines = compare(reports).out.split("\n")
    assert [line.split()[-1] for line in lines[1:5]] == ["gpu-04", "gpu-[01,03]", "gpu-02", "gpu-[05-07]"]
    assert lines[6:8] == ["FAIL gpu-04", "  critical rdma-port-down, mlx5_1: the port is down"]


def test_drift_that_repeats_a_hosts_own_finding_folds_into_it(compare, reports):
    def faults(**options):
        found = fields(compare(reports, "--format=json", **options))["faults"]["gpu-03"]
        return [(each["rule"], each["drift"]) for each in found]

    assert faults() == [("roce-mtu", ["MTU 1500 (usual value: 9000)"])]
    assert faults(config='[[silence]]\nrule = "roce-mtu"\nreason = "known"') == [("fleet-drift", [])]
    assert {rule for field in FIELDS.values() for rule in field.repeats} <= set(all_rules())


@pytest.mark.parametrize(
    ("states", "listed"),
    [("pass", "gpu-[05-07]\n"), ("fail,warn", "gpu-[01,03-04]\n"), ("partial", "gpu-02\n"), ("missing", "")],
)
def test_a_list_for_the_scheduler(compare, reports, states, listed):
    assert compare(reports, "--list", states)[:2] == (0, listed)


def test_a_list_spells_hosts_as_the_scheduler_does_and_holds_only_host_names(compare, reports):
    names = ["a1.example", "ALL", "b;reboot", "-x", "n[1-9]", "c"]
    ran = compare([reports[4] | {"host": name} for name in names], "--list", "pass", "--expect", "a1")
    assert (ran.out, ran.err.count("left out")) == ("a1,c\n", 4)
    assert [compare(reports, "--list", *bad).status for bad in (["good"], ["pass", "--format=json"])] == [3, 3]


@given(st.sets(st.from_regex(r"(n|r[12]n)0?[0-9]{0,2}(-ib)?", fullmatch=True)))
def test_a_list_means_just_its_names(names):
    assert sorted(expand(compress(names))) == sorted(names)


def test_before_says_what_was_fixed_what_remains_and_what_is_new(compare, reports):
    servers = mixed_rack()
    servers[2].nics[1].mtu, servers[4].nics[0].gbps = 9000, 200
    now = [*reports[:2], report_of(servers[2]), report_of(servers[4]), *reports[5:]]
    since = fields(compare(now, "--format=json", before=reports))["since_before"]
    assert {course: [(each["host"], each["rule"]) for each in found] for course, found in since.items()} == {
        "fixed": [("gpu-03", "roce-mtu")],
        "remains": [("gpu-01", "fleet-drift")],
        "new": [("gpu-05", "rdma-rate-degraded")],
        "unchecked": [("gpu-04", "rdma-port-down")],
    }
    assert "1 fixed, 1 remaining, 1 new, 1 not checked again" in compare(now, before=reports).out


def test_a_fault_that_was_not_looked_for_again_is_not_fixed(compare):
    broken, unseen, small, down = (gpu_server(2) for _ in range(4))
    FAULTS["gpu-errors"](broken)
    unseen.files[SMI] = None
    small.nics[1].mtu = down.nics[1].mtu = 1500
    down.nics[1].state = "DOWN"
    for before, now in ((broken, unseen), (small, down)):
        since = fields(compare([report_of(now)], "--format=json", before=[report_of(before)]))["since_before"]
        assert (len(since["unchecked"]), since["fixed"]) == (1, [])


@pytest.mark.parametrize("stored", [dict, as_first_released])
@pytest.mark.parametrize(
    ("expect", "state"),
    [("gpus = 4", "fail"), ("fabric_nics = 4", "fail"), ("gbps = 800", "warn"), ("gpus = 2\ngbps = 400", "pass")],
)
def test_expect_applies_to_reports(compare, reports, stored, expect, state):
    ran = compare(list(map(stored, reports[4:])), "--format=json", config=f"[expect]\n{expect}")
    assert (set(fields(ran)["by_host"].values()), ran.status) == ({state}, ["pass", "warn", "fail"].index(state))


def vpd(serial):
    values = b"PN\x04MCX7" + b"SN" + bytes([len(serial)]) + serial + b"RV\x01\x00"
    return b"\x82\x06\x00SN\x02NIC" + b"\x90" + struct.pack("<H", len(values)) + values + b"\x78"


def test_a_serial_is_found_only_in_its_field():
    assert serial_in(vpd(b"MT2309X0  ")) == "MT2309X0"
    assert [serial_in(data) for data in (b"", b"\xff" * 64, vpd(b"MT2309X0")[:24])] == [None] * 3


def test_the_vendor_gets_a_row_for_each_faulty_part_with_its_serial(hostcheck, tmp_path):
    server = gpu_server(2)
    FAULTS["gpu-errors"](server)
    card = server.nics[1]
    card.state, card.pci.link = "DOWN", (32, 8)
    server.files |= {
        SMI: server.tree().files[SMI].replace(b"<uuid>", b"<serial>1654</serial><uuid>", 1),
        f"{card.pci.folder}/vpd": vpd(b"MT2309X0"),
        "/sys/class/dmi/id/product_serial": "S77\n",
        "/sys/bus/pci/slots/4/address": card.pci.bdf[:-2],
    }
    hostcheck("run", "--from", server.write(tmp_path / "host"), "--format=json", "-o", tmp_path / "report.json")
    rows = list(csv.DictReader(io.StringIO(hostcheck("compare", tmp_path / "report.json", "--format=csv").out)))
    assert [[row[name] for name in ("host_serial", "part", "serial", "slot", "switch_port")] for row in rows] == [
        ["S77", "GPU0", "1654", "", ""],
        ["S77", "mlx5_1", "MT2309X0", "4", "leaf-1 port swp1"],
    ]
    assert rows[1]["rules"] == "rdma-port-down | pcie-link-degraded"
    assert rows[1]["fix"].endswith(f"check the LnkSta line of: lspci -vv -s {card.pci.bdf}")
    hostcheck("snapshot", "--mask", tmp_path / "masked.tar.gz", "--from", tmp_path / "host")
    assert '"1654"' not in hostcheck("run", "--from", tmp_path / "masked.tar.gz", "--format=json").out


def test_a_switchs_row_has_its_address(compare):
    server = gpu_server(2)
    server.devices[1].link = (8, 16)
    (row,) = csv.DictReader(io.StringIO(compare([report_of(server)], "--format=csv").out))
    assert row["bdf"] == server.devices[1].bdf


def test_the_text_says_how_to_make_a_fix_last(compare, reports):
    assert "On gpu-[03-04], `hostcheck fix` prints a script with the fixes. Add --persist" in compare(reports).out
    assert "--persist" not in compare([reports[0], *reports[4:]]).out


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "\r=1", "a;=1", 'a",=1', "a\n=1"])
def test_no_cell_can_be_read_as_a_formula(compare, reports, text):
    out = compare([reports[3] | {"host": text, "serial": text}], "--format=csv").out
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(out), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
    assert out.count("\n") == 2


@pytest.mark.parametrize("form", ["text", "json", "nagios"])
def test_a_gathered_report_is_shown_as_its_host_would(hostcheck, tmp_path, form):
    server = gpu_server(4, ecn=())
    server.files[SMI], server.nics[1].gbps = None, 200
    capture, report = server.write(tmp_path / "host"), tmp_path / "report.json"
    hostcheck("run", "--from", capture, "--format=json", "-o", report)
    again, first = (hostcheck("run", "--from", source, "--format", form) for source in (report, capture))
    assert again.status == first.status == 1
    assert [line for line in again.out.split("\n") if not line.startswith("As reported at")] == first.out.split("\n")


def test_a_gathered_report_takes_runs_options_or_says_why_not(hostcheck, tmp_path):
    file = write_reports(mixed_rack()[3:4], tmp_path) / "gpu-04.json"
    (tmp_path / "site.toml").write_text('[severity]\nrdma-port-down = "warning"')
    file.write_bytes(f"$ cat gpu-04.json\n{file.read_text()}".replace("\n", "\r\n").encode("utf-16"))
    assert "the port is down" in hostcheck("run", "--from", file, "--format=html").out
    options = (["--skip=rdma"], ["--config", tmp_path / "site.toml"], [], ["--format=prometheus"], ["--env=A=1"])
    assert [hostcheck("run", "--from", file, *each).status for each in options] == [0, 1, 2, 3, 3]
    assert "is a report" in hostcheck("topo", "--from", file).err


def test_a_damaged_report_and_several_are_refused(hostcheck, tmp_path, reports):
    damaged = copy.deepcopy(reports[3])
    damaged["checks"][0]["result"] = "fine"
    for text, why in (
        (json.dumps(damaged), "damaged"),
        (json.dumps(reports), "holds 7"),
        (json.dumps(damaged)[:900], "cut"),
    ):
        (tmp_path / "report").write_text(text)
        ran = hostcheck("run", "--from", tmp_path / "report")
        assert (ran.status, why in ran.err) == (3, True)
