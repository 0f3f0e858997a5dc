import json
import tarfile

import pytest

from tests.demo import faulty_server


def report(ran):
    return {name: value for name, value in json.loads(ran.out).items() if name != "time"}


def test_a_snapshot_of_this_machine_gives_the_same_report(hostcheck, tmp_path):
    archive = tmp_path / "here.tar.gz"
    assert hostcheck("snapshot", archive).status == 0
    assert report(hostcheck("run", "--from", archive, "--format", "json")) == report(
        hostcheck("run", "--format", "json")
    )


@pytest.mark.parametrize("name", ["a.tar", "a.tar.xz"])
def test_a_snapshot_keeps_the_report_and_config_but_no_secret(hostcheck, tmp_path, name):
    server = faulty_server()
    server.add_job(env={"HF_TOKEN": "secret-1", "NCCL_DEBUG": "INFO"})
    server.add_process(77, "secret-2", env={"NCCL_DEBUG": "secret-3"})
    server.files |= {
        "/proc/5000/cmdline": "train --key secret-4",
        "/etc/nccl.conf": "# secret-5\nKEY=secret-6\nNCCL_NET=x",
    }
    server.links["/proc/5000/fd/9"] = "/data/secret-7"
    (config := tmp_path / "site.toml").write_text('[severity]\npfc-disabled = "critical"')
    folder, archive = server.write(tmp_path / "host"), tmp_path / name
    hostcheck("snapshot", archive, "--from", folder, "--config", config)
    original = report(hostcheck("run", "--from", folder, "--config", config, "--format", "json"))
    assert report(hostcheck("run", "--from", archive, "--format", "json")) == original
    with tarfile.open(archive) as tar:
        parts = [each.name + each.linkname + str(each.isfile() and tar.extractfile(each).read()) for each in tar]
        assert "complete" not in json.load(tar.extractfile("capture.json"))
    assert "NCCL_DEBUG=INFO" in "".join(parts)
    assert not [part for part in parts if "secret-" in part]
