"""`fix --from REPORT` gives the host's own plan, and runs nothing that a forged report adds."""

import json
from pathlib import Path

import pytest

from hostcheck.fixing.allowed_steps import is_allowed
from hostcheck.fixing.plan import plan_for
from hostcheck.fixing.planned_host import planned_host
from hostcheck.outputs.fix import json as plan_json
from hostcheck.outputs.fix import persistence, script
from hostcheck.outputs.report import json as report_json
from hostcheck.rules.steps import Stage, change, load_module, set_line, set_sysctl, write_attribute, write_file
from tests.builder import gpu_server
from tests.checking import check
from tests.program.commands.test_fix import CURED, many_faults, sick
from tests.rules.servers import changed
from tests.stand_ins import Machine

STORED = Path(__file__).parents[2] / "stored"
MANUAL = ("gpu-errors", "pcie-link-degraded", "iommu-translation", "nccl-tcp-fallback-live", "rdma-rate-degraded")


def slow_riser():
    server = gpu_server(2)
    server.devices[1].link = (8, 16)
    return server


HOSTS = CURED | {"a riser": slow_riser, "many": lambda: sick(*MANUAL, server=many_faults())}


@pytest.fixture
def fix(hostcheck, tmp_path):
    def run(document, *options):
        (tmp_path / "report.json").write_text(json.dumps(document))
        return hostcheck("fix", "--from", tmp_path / "report.json", *options)

    return run


def document_of(server):
    return json.loads(report_json.render(check(server).report))


@pytest.mark.parametrize("fault", HOSTS)
def test_a_report_gives_the_same_plan_as_its_host(fault, fix):
    report = check(HOSTS[fault]()).report
    document, host = json.loads(report_json.render(report)), planned_host(report)
    plan = plan_for(host.outcome.findings, host.parts)
    assert fix(document) == (report.outcome.status, script.render(host, plan), "")


def test_a_report_gives_the_same_lasting_plan_and_json(fix):
    report = check(HOSTS["many"]()).report
    document, host = json.loads(report_json.render(report)), planned_host(report)
    plan = plan_for(host.outcome.findings, host.parts)
    assert fix(document, "--persist").out == persistence.render(host, persistence.lasting_plan(host, plan))
    assert json.loads(fix(document, "--format=json").out) == json.loads(plan_json.render(host, plan))


def test_only_and_a_configs_silences_apply_to_a_report(fix, tmp_path):
    document = document_of(sick("roce-mtu", "ecn-disabled"))
    (config := tmp_path / "config.toml").write_text('[[silence]]\nrule = "ecn-disabled"\nreason = "a trial"\n')
    for options in (["--only=roce-mtu"], ["--config", config]):
        steps = json.loads(fix(document, "--format=json", *options).out)["steps"]
        assert [step["rule"] for step in steps] == ["roce-mtu"]


def test_a_report_of_format_1_has_no_steps_and_says_so(hostcheck):
    ran = hostcheck("fix", "--from", STORED / "format-1-40b4cd7/report.json")
    assert "holds no steps" in ran.err and "holds no steps" in ran.out
    assert "nvidia-smi --gpu-reset" in ran.out and "set -eu" not in ran.out


def test_a_forged_command_is_refused(fix):
    document = document_of(sick("roce-mtu"))
    document["findings"][0]["steps"][0]["argv"] = ["touch", "/forged"]
    ran = fix(document)
    assert (ran.status, ran.out) == (3, "")
    assert "roce-mtu has a step that hostcheck does not accept from a report (touch /forged)" in ran.err


@pytest.mark.parametrize(
    "damage", [{"argv": "ip link"}, {"argv": [1]}, {"kind": "eval"}, {"at_boot": "x"}, {"stage": 99}]
)
def test_a_damaged_step_is_refused(damage, fix):
    document = document_of(sick("roce-mtu"))
    document["findings"][0]["steps"][0] |= damage
    ran = fix(document)
    assert (ran.status, ran.out, "damaged" in ran.err) == (3, "", True)


@pytest.mark.parametrize(
    "step",
    [
        change(Stage.MTU, "ip", "netns", "exec", "other", "touch", "forged"),
        change(Stage.MTU, "ip", "link set", "rail0", "up"),
        change(Stage.MTU, "ip", "link", "set", "a\0", "up"),
        change(Stage.MTU, "ip", "link", "set", "kernel.core_pattern=|x", "up")._replace(at_boot="sysctl.d"),
        set_sysctl("kernel.core_pattern=|/tmp/x"),
        load_module("dummy"),
        write_attribute(Stage.ECN, "/sys/class/net/../ecn/x", 1),
        write_attribute(Stage.ECN, "/sys/class/net/rail0/ecn/x", 1, name="A;touch"),
        set_line("/etc/profile", "NCCL_IB_TC", "NCCL_IB_TC=1"),
        set_line("/etc/nccl.conf", "NCCL_IB_TC", "NCCL_IB_TC=1\nNCCL_NET_PLUGIN=/tmp/x.so"),
        set_line("/etc/nccl.conf", "NCCL_NET_PLUGIN", "NCCL_NET_PLUGIN=/tmp/x.so"),
        write_file("/etc/systemd/system/slurmd.service.d/hostcheck-memlock.conf", "HOSTCHECK_END\ntouch forged\n"),
    ],
)
def test_a_step_that_no_rule_gives_is_not_allowed(step):
    assert not is_allowed(step)


def test_text_from_a_report_stays_text(fix, tmp_path):
    name = "a'\"$(ip)`ip`;\\*"
    server = sick("rdma-rate-degraded")
    changed(server.nics[2], netdev=name, mtu=1500)
    document = document_of(server)
    for finding in document["findings"]:
        finding |= dict.fromkeys(("label", "what", "advice"), "x\nHOSTCHECK_END\nip link set forged up\n")
    ran = Machine(server, tmp_path / "machine").run(fix(document).out)
    assert (ran.status, ran.changes) == (0, [f"ip link set {name} mtu 9000"])
