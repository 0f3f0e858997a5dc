"""The confined units hear LLDP on a real driver, whose filter passes it only to a member of its address."""

import json

from tests.lab.guest import RAIL0, RAIL1
from tests.links import frame

# The guest's two NICs share a hub and nothing else, so one can be the other's switch.
SWITCH = f"""
import socket, time
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind(({RAIL1.netdev!r}, 0))
while True:
    wire.send({frame(name="leaf-7", seconds=600)!r})
    time.sleep(0.5)
"""


def install(guest, options):
    guest.add_gpu()
    guest.write("/run/switch.py", SWITCH)
    guest.defer("rm -rf /run/switch.py /var/lib/hostcheck/kept-*")
    guest.start("/opt/hostcheck/bin/python /run/switch.py", "/run/switch.log")
    guest.stage(f"hostcheck systemd install {options}", "hostcheck systemd uninstall")


def test_the_timer_hears_the_switch_when_asked(guest):
    install(guest, "--lldp 3")
    guest.run("systemctl stop hostcheck.timer; systemctl start hostcheck")
    cables = json.loads(guest.run("cat /var/lib/hostcheck/report.json").out)["inventory"]["cables"]
    assert ["leaf-7", "swp1"] in [cable[2:] for cable in cables]


def test_serve_hears_it_and_leaves_it_for_other_runs(guest):
    install(guest, "--no-timer --serve")
    guest.wait_for(f"grep -q leaf-7 /var/lib/hostcheck/kept-lldp_{RAIL0.netdev}.json")
    assert "leaf-7 port swp1" in [each["switch"] for each in guest.report("qos")["switches"]]
