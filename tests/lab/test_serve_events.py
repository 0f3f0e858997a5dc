"""`serve` hears a real kernel's events, long before its next cycle."""

from tests.lab.guest import GPU0, RAIL1

METRICS = "curl --silent 127.0.0.1:9818/metrics"
REPORT = "curl --silent 127.0.0.1:9818/report"
UDEVD = "systemd-udevd-control.socket systemd-udevd-kernel.socket systemd-udevd.service"


def test_a_removed_nic_and_an_xid_each_bring_a_check_with_no_udevd(guest):
    guest.add_gpu()
    guest.configure('[nics]\nfabric = ["rxe*"]\n')
    guest.stage(f"systemctl stop {UDEVD}", f"systemctl start {UDEVD}")
    guest.start("exec hostcheck serve --listen 127.0.0.1:9818 --interval 3600")
    guest.wait_for(f"{METRICS} | grep '^hostcheck_port_up.*{RAIL1.name}'")

    guest.stage(f"rdma link delete {RAIL1.name}")
    guest.wait_for(f"! {METRICS} | grep '^hostcheck_port_up.*{RAIL1.name}'", timeout=90)

    # By then, the last of that removal's events has had its check.
    assert "fell off the bus" not in guest.run(f"sleep 15; {REPORT}").out
    guest.log(f"NVRM: Xid (PCI:{GPU0[:-2]}): 79, GPU has fallen off the bus.")
    guest.wait_for(f"{REPORT} | grep 'fell off the bus'", timeout=90)
