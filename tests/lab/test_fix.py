"""A plan applied for real, and the manual's recipe for gathering reports."""

import json
import re

from tests.lab.guest import RAIL0, RAIL1, RESTORE_RAILS, check_of
from tests.places import CHECKOUT

CONFIG = 'thresholds.boot_grace_seconds = 0\n[nics]\nfabric = ["rxe*"]\n'
FAULTS = {"roce-mtu", "roce-arp-flux", "nccl-tcp-fallback", "rdma-memlock-low"}
UNIT = "hostcheck-boot-settings"
# The site's own settings, which bring the faults back at each boot: one subnet, and no MTU for the second rail.
# That rail's driver loads only once hostcheck's unit is waiting for it.
SITE_NETWORK = f"""
modprobe -a rdma_rxe ib_uverbs
rail() {{
    until [ -e /sys/class/net/$2 ]; do sleep 0.2; done
    ip link set $2 up
    ip address replace $3/24 dev $2
    rdma link add $1 type rxe netdev $2
}}
rail {RAIL0.name} {RAIL0.netdev} {RAIL0.address}
ip link set {RAIL0.netdev} mtu 4200
until [ "$(systemctl is-active {UNIT})" = activating ]; do sleep 0.2; done
sleep 3
modprobe vmxnet3
rail {RAIL1.name} {RAIL1.netdev} 192.0.2.2
"""
SITE_FILES = {
    "/etc/site-network.sh": SITE_NETWORK,
    "/etc/modprobe.d/site.conf": "blacklist vmxnet3\n",
    "/etc/nccl.conf": "# The site's\nNCCL_IB_DISABLE=1\nNCCL_DEBUG=WARN\n",
    "/etc/systemd/system/site-network.service": "[Service]\nExecStart=/bin/sh -e /etc/site-network.sh\n"
    "[Install]\nWantedBy=multi-user.target\n",
    "/etc/systemd/system/slurmd.service": "[Service]\nExecStart=/usr/local/bin/slurmd infinity\nLimitMEMLOCK=64K\n"
    "[Install]\nWantedBy=multi-user.target\n",
}
REMOVE_ALL = f"""
systemctl disable --now slurmd site-network {UNIT} || true
rm -rf {" ".join(SITE_FILES)} /etc/nccl.conf.* /usr/local/bin/slurmd /etc/sysctl.d/*hostcheck*
rm -rf /etc/systemd/system/{{slurmd.service.d,{UNIT}.service}} /root/*.sh
systemctl daemon-reload; modprobe vmxnet3; ip -4 address flush dev {RAIL1.netdev}; {RESTORE_RAILS}
"""


def alarms(guest):
    return {each["rule"] for each in guest.report()["findings"] if each["severity"] != "info"} & FAULTS


def test_a_plan_ends_the_faults_and_lasts_across_a_reboot(guest):
    guest.defer(REMOVE_ALL)
    guest.add_gpu()
    guest.configure(CONFIG)
    for path, text in SITE_FILES.items():
        guest.write(path, text)
    guest.run("cp /bin/sleep /usr/local/bin/slurmd; systemctl enable site-network slurmd; systemctl start slurmd")
    rank = guest.start_rank("rdma")
    guest.run(f"ip link set {RAIL1.netdev} mtu 1500; ip -4 address flush dev {RAIL1.netdev}")
    guest.run(f"ip address add 192.0.2.2/24 dev {RAIL1.netdev}")
    guest.run(f"sysctl net.ipv4.conf.{{{RAIL0.netdev},{RAIL1.netdev}}}.arp_ignore=0")
    assert guest.run("hostcheck fix -o /root/plan.sh", check=False).status == 2
    assert "a job uses the NICs" in guest.run("sh /root/plan.sh", check=False).err
    guest.run(f"kill {rank}; while [ -e /proc/{rank} ]; do sleep 0.1; done")
    assert alarms(guest) == FAULTS

    guest.run("sh /root/plan.sh; sh /root/plan.sh")
    assert alarms(guest) == set()
    assert guest.run("cat /etc/nccl.conf").out == "# The site's\nNCCL_DEBUG=WARN\n"

    # The findings are gone by now, so this rests on the plan that was printed.
    guest.run("hostcheck fix --persist -o /root/persist.sh || [ $? != 3 ]; sh /root/persist.sh; sh /root/persist.sh")
    guest.reboot()
    guest.wait_for("[ $(cat /sys/class/infiniband/rxe*/ports/1/state | grep -c ACTIVE) = 2 ]")
    assert guest.run(f"systemctl is-active {UNIT}").out == "active\n"
    guest.add_gpu()
    report = guest.report()
    assert {rule: check_of(report, rule)["result"] for rule in FAULTS} == dict.fromkeys(FAULTS, "pass")


def test_the_manuals_recipe_gathers_reports_with_the_gpus_and_the_counters(guest):
    recipes = re.findall(
        r"(?m)^(?:clush|sudo srun) (?:.|\\\n)*?(hostcheck run [^>|\n]*)", (CHECKOUT / "docs/fleet.md").read_text()
    )
    assert len(recipes) == 2 and len(set(map(str.strip, recipes))) == 1
    guest.add_gpu()
    guest.configure(CONFIG)
    guest.defer("rm -f /root/rack.txt")
    guest.run(f"{recipes[0]} | sed 's/^/guest: /' >/root/rack.txt")
    report = json.loads(guest.run("hostcheck run --from /root/rack.txt --format json --fail-on never").out)
    assert len(report["gpus"]) == 1
    assert check_of(report, "rdma-link-flapping")["result"] == "pass"
    assert not [each for each in report["checks"] if re.search("earlier reading|needs root", each.get("reason", ""))]
