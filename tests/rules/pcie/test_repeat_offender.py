import pytest

from tests.builder import gpu_server
from tests.golden import assert_messages
from tests.stories import DAY, HOUR, Story

RULE = "repeat-offender"


def xids_with_reboots(story, *gaps, gpu=0):
    for gap in gaps:
        story.tick(gap)
        story.xid(gpu)
        story.tick()
        story.reboot()
    return story.tick()


def test_the_third_xid_stands_through_reboots_and_weeks_until_it_is_acknowledged():
    story = Story()
    assert not xids_with_reboots(story, DAY, DAY).alarms
    result = xids_with_reboots(story, DAY)
    assert result.subjects(RULE) == {story.server.gpus[0].pci.bdf}
    assert_messages(RULE, three_xids=result)
    story.ack("gpu-errors")
    story.ack(RULE, devices=["mlx5_0"])
    assert story.tick(30 * DAY).alarms == {RULE}
    assert story.verdict.state == "fault"
    story.ack(RULE, devices=[story.server.gpus[0].pci.bdf])
    assert not story.tick().alarms
    assert story.verdict.state == "good"


def test_an_xid_that_is_back_before_the_first_check_of_each_boot_counts_each_time():
    story = Story()
    for number in range(3):
        story.reboot()
        story.xid()
        assert (RULE in story.tick().alarms) == (number == 2)
    assert len(story.episodes("gpu-errors")) == 3


def test_three_xids_in_ten_days_or_on_two_gpus_are_none():
    story = Story()
    assert not xids_with_reboots(story, DAY, 5 * DAY, 5 * DAY).alarms
    assert not xids_with_reboots(story, HOUR, gpu=1).alarms


@pytest.mark.parametrize(("gap", "flaps", "is_offender"), [(DAY, 3, True), (1500, 7, True), (150, 4, False)])
def test_a_link_that_keeps_flapping(gap, flaps, is_offender):
    story = Story()
    for _ in range(flaps):
        story.tick(gap - 100)
        story.flap()
        story.tick(100)
    assert (RULE in story.result.alarms) == is_offender


def test_one_incident_with_several_findings_counts_once():
    story = Story()
    for _ in range(2):
        story.tick(DAY)
        story.count(1, "symbol_error", 90_000)
        assert story.tick().alarms == {"rdma-link-errors"}
        story.flap()
        assert story.tick().alarms == {"rdma-link-errors", "rdma-link-flapping"}
        story.server.nics[1].state = "DOWN"
        assert RULE not in story.tick().alarms
        story.server.nics[1].state = "ACTIVE"


def test_a_fault_that_stands_through_acks_counts_once():
    story = Story()
    story.server.nics[1].pci.link = (32, 8)
    story.server.nics[0].gbps = 200
    for _ in range(3):
        assert RULE not in story.tick().alarms
        story.ack("pcie-link-degraded", "rdma-rate-degraded")


def test_a_switch_that_restarts_blames_no_rail():
    story = Story(gpu_server(2))
    for _ in range(3):
        story.tick(DAY)
        story.flap(0)
        story.flap(1)
        assert story.tick().alarms == {"rdma-link-flapping"}
