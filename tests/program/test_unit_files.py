import pytest

from hostcheck.collectors.errors import InputError
from hostcheck.unit_files import SERVE, SERVICE, STATE_FOLDER, render_drop_ins, render_units, textfile_folder_of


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
