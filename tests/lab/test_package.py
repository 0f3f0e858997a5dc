"""The deb, under a real systemd."""

import json
import shutil

from tests.artifacts import package

TEXTFILES = "/var/lib/prometheus/node-exporter"
# The guest's own hostcheck is a disk at the package's place.
SET_ASIDE = "mount -t tmpfs package /opt/hostcheck; mv /usr/local/bin/hostcheck /run/own-link"
PUT_BACK = """dpkg --purge hostcheck; rm -rf /run/systemd/system/hostcheck*.d /var/lib/prometheus
umount --lazy /opt/hostcheck; mv /run/own-link /usr/local/bin/hostcheck"""


def test_the_debs_timer_fires_from_its_own_units_and_goes_with_it(guest):
    def shown(unit, name):
        return guest.run(f"systemctl show -P {name} {unit}").out.strip()

    shutil.copy(package(".deb"), guest.share / "hostcheck.deb")
    guest.report("qos")  # so that the warm process has loaded its code before that is covered
    guest.stage(SET_ASIDE, PUT_BACK)
    guest.write("/run/systemd/system/hostcheck.timer.d/test.conf", "[Timer]\nRandomizedDelaySec=1s\n")
    guest.run(f"mkdir -p {TEXTFILES}; dpkg --force-unsafe-io --install /mnt/hostcheck.deb", timeout=600)
    guest.wait_for(f"[ -e {TEXTFILES}/hostcheck.prom ]")
    assert json.loads(guest.run("cat /var/lib/hostcheck/report.json").out)["host"] == "guest"
    assert shown("hostcheck.timer", "UnitFileState") == "enabled"

    assert shown("hostcheck.service", "FragmentPath").endswith("/lib/systemd/system/hostcheck.service")

    guest.run("dpkg --remove hostcheck")
    assert (shown("hostcheck.timer", "LoadState"), shown("hostcheck.timer", "ActiveState")) == ("not-found", "inactive")
    assert guest.run(f"find /etc/systemd /opt/hostcheck {TEXTFILES} -mindepth 1 -path '*hostcheck*'").out == ""
    assert guest.run("ls /var/lib/hostcheck").out.count("state.json") == 1
