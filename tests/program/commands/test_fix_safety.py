"""A plan that fails halfway leaves the host no worse than it found it."""

import subprocess

import pytest

from hostcheck.collectors.inputs.opening import open_capture
from hostcheck.fixing import printed
from hostcheck.fixing.plan import Planned
from hostcheck.outputs.fix import persistence
from hostcheck.rules.steps import Stage, change_link
from tests.builder import gpu_server
from tests.checking import check
from tests.platforms import broadcom_server
from tests.program.commands.test_fix import CURED, FACTORY, lasting_script_for, plan_of, script_for, sick
from tests.rules.servers import odd_rail, with_files
from tests.stand_ins import Machine

CONF = "# Ticket 12\nNCCL_IB_DISABLE=1\nNCCL_IB_TC=106\n"


def machine_of(server, folder, failing=(), ignored=()):
    machine = Machine(server, folder)
    machine.failing, machine.ignored = failing, ignored
    return machine


def boot_script_of(server, folder):
    machine = Machine(server, folder / "installing")
    assert machine.run(lasting_script_for(server)).status == 0
    (text,) = (text for path, text in machine.files_of_etc().items() if "boot.d" in path)
    return text


def pause_of(server, netdev="rail1"):
    pause = check(server).report.host.qos[netdev].pause.value
    return pause.rx, pause.tx


@pytest.mark.parametrize("at_boot", [False, True])
@pytest.mark.parametrize("failing", ["mlnx_qos", "mlnx_qos -i rail1 --pfc"])
def test_pause_is_on_after_a_plan_that_could_not_turn_pfc_on(failing, at_boot, tmp_path):
    server = odd_rail(**FACTORY)
    text = boot_script_of(server, tmp_path) if at_boot else script_for(server)
    ran = machine_of(server, tmp_path, failing=(failing,)).run(text)
    assert (ran.status, pause_of(server)) == (1, (True, True)), ran.output
    assert any("rx off" in change for change in ran.changes) == (failing != "mlnx_qos")


def test_pause_comes_back_on_every_rail_when_a_later_stage_fails(tmp_path):
    server = sick("roce-arp-flux", server=CURED["every rail as from the factory"]())
    assert machine_of(server, tmp_path, failing=("sysctl",)).run(script_for(server)).status == 1
    assert [pause_of(server, name) for name in ("rail0", "rail1")] == [(True, True)] * 2


@pytest.mark.parametrize(
    "ignored", ["dcb ets set", "dcb pfc set", "dcb app replace dev rail1 dscp", "dcb app replace dev rail1 dgram"]
)
def test_a_write_that_dcb_ignores_stops_the_plan_before_pause_goes(ignored, tmp_path):
    server = broadcom_server(pause=True, pfc=[], apps=[])
    ran = machine_of(server, tmp_path, ignored=(ignored,)).run(script_for(server))
    assert (ran.status, "did not take these settings" in ran.output) == (1, True), ran.output
    assert pause_of(server) == (True, True)


@pytest.mark.parametrize("at_boot", [False, True])
def test_a_write_that_setpci_ignores_is_an_error(at_boot, tmp_path):
    server = sick("pcie-acs-redirect")
    text = boot_script_of(server, tmp_path) if at_boot else script_for(server)
    writes = tuple(planned.step.command for planned in plan_of(server)[1])
    ran = machine_of(server, tmp_path, ignored=writes).run(text)
    assert (ran.status, "Secure Boot" in ran.output) == (1, True)


def test_an_earlier_backup_is_kept_and_not_trusted(tmp_path):
    server = with_files(gpu_server(2), {"/etc/nccl.conf": CONF, "/etc/nccl.conf.before-hostcheck": CONF[:5]})
    machine, text = Machine(server, tmp_path), script_for(server)
    assert machine.run(text).status == machine.run(text).status == 0
    copies = {path: content for path, content in machine.files_of_etc().items() if "nccl.conf." in path}
    assert copies == {"/etc/nccl.conf.before-hostcheck": CONF[:5], "/etc/nccl.conf.before-hostcheck.2": CONF}


def test_a_file_keeps_its_mode_and_its_link_and_survives_a_failed_write(tmp_path):
    text = script_for(with_files(gpu_server(2), {"/etc/nccl.conf": CONF}))
    (tmp_path / "etc").mkdir()
    (real := tmp_path / "etc/site.conf").write_text(CONF)
    real.chmod(0o640)
    (tmp_path / "etc/nccl.conf").symlink_to("site.conf")

    def run(setup):
        command = ["/bin/sh", "-c", f"uname() {{ echo gpu-01; }}; {setup}\n{text}", "plan", "--force"]
        variables = {"HOSTCHECK_ROOT": tmp_path, "PATH": "/usr/bin:/bin"}
        return subprocess.run(command, env=variables, capture_output=True, check=False).returncode

    assert run("trap '' XFSZ; ulimit -f 0") == 1
    assert (real.read_text(), len(list(real.parent.iterdir()))) == (CONF, 2)
    assert run("") == 0
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("# Ticket 12\nNCCL_IB_TC=106\n", 0o640)
    assert (tmp_path / "etc/nccl.conf").is_symlink()


def set_mtu(rule, mtu):
    step = change_link(Stage.MTU, "rail0", "ip", "link", "set", "rail0", "mtu", mtu)
    return Planned(step, rule, (f"for {mtu}",))


def mtu_after_boot(machine, folder):
    Machine(booted := gpu_server(1), folder).boot(machine.files_of_etc())
    return booted.nics[0].mtu


def test_the_lasting_plan_that_was_installed_last_wins_whatever_the_clock_said(tmp_path):
    host, _ = plan_of(server := gpu_server(1))
    machine = Machine(server, tmp_path / "host")
    for number, (mtu, seconds) in enumerate([(4200, 0), (8000, 0), (4200, 0), (5000, -86400)]):
        then = host._replace(time=host.time + seconds)
        machine.run(persistence.render(then, persistence.lasting_plan(then, [set_mtu("roce-mtu", mtu)])))
        assert mtu_after_boot(machine, tmp_path / str(number)) == mtu


def test_of_the_plans_of_one_boot_the_newest_wins(tmp_path):
    host, _ = plan_of(server := gpu_server(1))
    for rule, mtu in (("roce-mtu", 4200), ("qos-inconsistent", 8000)):
        printed.remember(tmp_path, "boot", [set_mtu(rule, mtu)])
    newest = set_mtu("roce-mtu", 4200)._replace(subjects=("another",))
    plan = printed.with_applied(printed.recall(tmp_path, "boot"), [newest], host.outcome)
    assert len(plan) == 3
    machine = Machine(server, tmp_path / "host")
    machine.run(persistence.render(host, persistence.lasting_plan(host, plan)))
    assert mtu_after_boot(machine, tmp_path / "booted") == 4200


@pytest.mark.parametrize("is_trial", [False, True])
def test_a_plan_from_a_trial_is_not_remembered(is_trial, hostcheck, tmp_path, monkeypatch):
    def live_host_is(server, name):
        capture = open_capture(str(server.write(tmp_path / name)))
        capture.answer_cache = None
        monkeypatch.setattr("hostcheck.commands.target.open_live", lambda *_: capture)

    monkeypatch.setenv("HOSTCHECK_STATE_DIR", str(tmp_path / "state"))
    (config := tmp_path / "trial.toml").write_text("")
    live_host_is(sick("roce-mtu"), "before")
    plan = hostcheck("fix", *(["--config", config] if is_trial else [])).out
    assert ("mtu" in plan, "for a trial" in plan) == (True, is_trial)
    refused = hostcheck("fix", "--persist", "--config", config)
    assert (refused.status, refused.out, "a trial's plan" in refused.err) == (3, "", True)
    live_host_is(sick(), "after")
    assert ("mtu" in hostcheck("fix", "--persist").out) != is_trial
