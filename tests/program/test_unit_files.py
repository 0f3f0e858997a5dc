import os
import shutil

import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.unit_files import SERVE, SERVICE, STATE_FOLDER, render_drop_ins, render_units, textfile_folder_of
from tests.places import CHECKOUT


def settings(unit, name):
    return [line.partition("=")[2] for line in unit.splitlines() if line.startswith(f"{name}=")]


def test_paths_keep_their_meaning_in_a_unit():
    units = render_units(["/opt/my tools/100%/python", "-m", "hostcheck"], "/srv/$a b%", "[::]:9817")
    program = '"/opt/my tools/100%%/python" -m hostcheck'
    assert settings(units[SERVICE], "ExecStart") == [f'{program} systemd check --textfile-dir "/srv/$$a b%%"']
    assert settings(units[SERVE], "ExecStart") == [f"{program} serve --listen [::]:9817"]
    assert textfile_folder_of(units[SERVICE]) == "/srv/$a b%"


def test_a_path_cannot_add_a_setting():
    with pytest.raises(InputError, match="control character"):
        render_units(["/python"], "/srv\nUser=nobody", None)


@pytest.mark.parametrize("name", [SERVICE, SERVE])
def test_hardening_hides_nothing_that_a_gpu_host_needs(name):
    unit = render_units(["/python"], "/srv", None)[name]
    kept = set(" ".join(settings(unit, "CapabilityBoundingSet")).split())
    assert kept >= {
        "CAP_SYS_ADMIN",
        "CAP_SYS_PTRACE",
        "CAP_DAC_READ_SEARCH",
        "CAP_SYSLOG",
        "CAP_MKNOD",
        "CAP_NET_ADMIN",
    }
    hiding = "ProtectClock ProtectKernelTunables ProtectKernelLogs ProtectProc PrivateDevices PrivateNetwork PrivateTmp"
    assert [each for each in hiding.split() if settings(unit, each)] == []
    assert "nvidia-persistenced.service" in settings(unit, "After")[0]


def test_the_timer_may_open_a_packet_socket_only_if_it_is_to_listen():
    def may_listen(unit):
        allowed = " ".join(settings(unit, "CapabilityBoundingSet") + settings(unit, "RestrictAddressFamilies")).split()
        return ["CAP_NET_RAW" in allowed, "AF_PACKET" in allowed]

    plain, listening = render_units(["/python"], "/srv", None), render_units(["/python"], "/srv", None, 35)
    (drop_in,) = render_drop_ins(STATE_FOLDER, None, 35).values()
    assert may_listen(plain[SERVICE]) == [False, False]
    assert may_listen(plain[SERVE]) == may_listen(listening[SERVICE]) == may_listen(drop_in) == [True, True]
    assert all(settings(unit, "ExecStart")[-1].endswith(" --lldp 35") for unit in (listening[SERVICE], drop_in))


def test_beside_a_packages_units_install_writes_only_drop_ins_and_removes_older_copies(hostcheck, tmp_path):
    units, packaged = tmp_path / "etc/systemd/system", tmp_path / "usr/lib/systemd/system"
    assert hostcheck("systemd", "install", "--root", tmp_path).status == 0
    shutil.copytree(CHECKOUT / "systemd", packaged)

    options = ["--serve", "--listen", ":9817", "--textfile-dir", "/srv/metrics"]
    assert hostcheck("systemd", "install", "--root", tmp_path, *options).status == 0
    assert not any((units / each.name).exists() for each in packaged.iterdir())
    assert os.readlink(units / "timers.target.wants/hostcheck.timer").endswith("/lib/systemd/system/hostcheck.timer")
    assert (units / "hostcheck.service.d/10-install.conf").read_text() == (
        "[Service]\nExecStart=\nExecStart=/usr/bin/hostcheck systemd check --textfile-dir /srv/metrics\n"
        "ReadWritePaths=-/srv/metrics\n"
    )
    assert "serve --listen :9817" in (units / "hostcheck-serve.service.d/10-install.conf").read_text()

    (tmp_path / "srv/metrics/hostcheck.prom").touch()
    assert hostcheck("systemd", "uninstall", "--root", tmp_path).out.startswith("Disabled")
    assert not [*units.rglob("hostcheck*"), *(tmp_path / "srv/metrics").iterdir()]
    assert len(list(packaged.iterdir())) == 3
