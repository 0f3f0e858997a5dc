import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostcheck.collectors.errors import InputError
from hostcheck.collectors.names import fold
from hostcheck.fleet.hostlist import expand
from tests.builder import gpu_server
from tests.fleets import rack, report_of, troubled_rack, write_reports
from tests.golden import assert_golden


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return write_reports(troubled_rack(), tmp_path_factory.mktemp("fleet"))


@pytest.fixture
def compared(hostcheck):
    return lambda *arguments: json.loads(hostcheck("compare", *arguments, "--format", "json").out)


@pytest.mark.parametrize(("form", "suffix"), [("text", "txt"), ("json", "json")])
def test_golden(form, suffix, reports, hostcheck):
    ran = hostcheck("compare", reports, "--expect", "gpu-[01-08]", "--format", form)
    assert (ran.status, ran.err) == (2, "")
    assert_golden(f"compare.{suffix}", ran.out)


def test_reports_folders_and_archives_can_be_mixed(reports, tmp_path, hostcheck, compared):
    servers = troubled_rack()
    folder = write_reports(servers[:4], tmp_path / "mixed")
    servers[4].write(folder / "deeper/gpu-05")
    hostcheck("snapshot", folder / "six.tar.gz", "--from", servers[5].write(tmp_path / "gpu-06"))
    (folder / "loop").symlink_to(folder)
    assert compared(folder, folder / "gpu-01.json") == compared(reports)


def labelled(texts):
    lines = [
        (place, f"{host}: {line}\n") for host, text in enumerate(texts) for place, line in enumerate(text.split("\n"))
    ]
    return "".join(line for _, line in sorted(lines)) + "srun: error: gpu-03: task 2: Exited with exit code 1\n"


FORMS = {
    "joined": lambda texts: "\n".join(texts).encode(),
    "lines": lambda texts: "\n".join(json.dumps(json.loads(text)) for text in texts).encode(),
    "array": lambda texts: f"[{','.join(texts)}]".encode(),
    "labelled": lambda texts: labelled(texts).encode(),
    "windows": lambda texts: "\n".join(texts).replace("\n", "\r\n").encode("utf-16"),
    "fenced": lambda texts: "".join(f"$ cat x\n```json\n{text}\n```\n" for text in texts).encode("utf-8-sig"),
    "web": lambda texts: f"[{','.join(texts)}]".replace("Example 8U", "Example\xa08U", 1).encode(),
    "gzip": lambda texts: gzip.compress("\n".join(texts).encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_file_may_hold_them_all(form, reports, tmp_path, compared):
    (tmp_path / "all").write_bytes(FORMS[form]([file.read_text() for file in sorted(reports.iterdir())]))
    assert compared(tmp_path / "all") == compared(reports)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: "", "empty"),
        (lambda text: text[:900], "cut short"),
        (lambda text: text.replace('"schema": 2', '"schema": 3'), "schema 3"),
        (lambda text: text.replace('"mtu": "9000"', '"mtu": [1]'), "damaged"),
        (lambda text: text.replace('"NCCL_IB_TC": "106"', '"NCCL_IB_TC": []'), "damaged"),
        (lambda text: text.replace('"leaf-0"', "{}"), "damaged"),
        (lambda text: text.replace('"gpus": [', '"hosts": ['), "not the report of a host"),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_compared(spoil, reason, reports, tmp_path, hostcheck):
    (tmp_path / "bad.json").write_text(spoil((reports / "gpu-01.json").read_text()))
    ran = hostcheck("compare", reports, tmp_path / "bad.json", "--format", "json")
    report = json.loads(ran.out)
    assert (ran.status, len(report["hosts"])) == (2, 6)
    assert reason in report["unreadable"][0]["reason"]
    assert "bad.json" in ran.err


def test_bad_usage(reports, tmp_path, hostcheck):
    for arguments, cause in [
        ([tmp_path], "no report or capture"),
        ([tmp_path / "typo"], "No such file"),
        ([reports, "--reference", tmp_path / "typo"], "--reference"),
        ([reports, "--expect", "gpu-[1-"], "brackets"),
    ]:
        ran = hostcheck("compare", *arguments)
        assert (ran.status, ran.out) == (3, "")
        assert cause in ran.err


def test_of_one_machine_the_newest_report_counts(tmp_path, compared):
    old = gpu_server(4, "gpu-01", mtu=1500)
    old.uptime -= 600
    report = compared(write_reports([old], tmp_path / "old"), write_reports(rack(3), tmp_path / "new"))
    assert (report["status"], len(report["hosts"])) == ("ok", 3)


def test_machines_of_one_name_are_told_apart(tmp_path, compared):
    for number, server in enumerate(troubled_rack()[:2] + rack(1)):
        report = report_of(server) | {"host": "localhost"}
        report["inventory"]["machine"] = number + 1
        (tmp_path / f"{number}.json").write_text(json.dumps(report))
    assert compared(tmp_path)["findings"][0]["subjects"] == ["localhost", f"localhost ({tmp_path}/1.json)"]


def test_expected_hosts_match_with_or_without_a_domain(tmp_path, compared):
    folder = write_reports([gpu_server(2, "a.example"), gpu_server(2, "b")], tmp_path)
    assert compared(folder, "--expect", "a b.example", "--expect", "c")["missing"] == ["c"]


def test_the_config_applies_to_the_hosts_own_findings(reports, tmp_path, compared):
    config = tmp_path / "site.toml"
    config.write_text('[severity]\nroce-mtu = "info"\n[[silence]]\nrule = "nccl-*"\nhost = "gpu-05"\nreason = "test"')
    found = compared(reports, "--config", config)["host_findings"]
    assert [(each["rule"], each["severity"], each["hosts"]) for each in found] == [("roce-mtu", "info", ["gpu-03"])]


def test_host_lists():
    assert expand("r[1-2]n[09-10], login\nlogin") == ["r1n09", "r1n10", "r2n09", "r2n10", "login"]
    for bad in ("a]", "a[2-1]", "a[x]", "a[]", "a[1-999999999]", "a[1-2000][1-2000]"):
        with pytest.raises(InputError):
            expand(bad)


@given(st.sets(st.builds("{}{:03}".format, st.sampled_from(["gpu-", "r1n"]), st.integers(0, 120))))
def test_a_folded_list_expands_to_its_names(names):
    assert set(expand(fold(names))) == names
