import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.gpu_texts import QUERY, element

RULE = "gpu-throttled"
REASONS = ("hw_thermal_slowdown", "hw_power_brake_slowdown", "sw_thermal_slowdown", "hw_slowdown", "sw_power_cap")


def server(active=(), limits=(700, 700, 700), microseconds=None, stem="clocks_event_reason", seconds=0):
    """`active` and `microseconds` are those of GPU0."""
    built = later(gpu_server(len(limits)), seconds)
    *gpus, end = built.tree().files[QUERY].decode().split("</gpu>")
    for number, limit in enumerate(limits):
        states = {f"{stem}_{each}": "Active" if each in active and not number else "Not Active" for each in REASONS}
        gpus[number] += element(f"{stem}s", states) + element(
            "gpu_power_readings", {"current_power_limit": f"{limit} W"}
        )
    if microseconds is not None:
        counter = {"clocks_event_reasons_counters_sw_therm_slowdown": f"{microseconds} us"}
        gpus[0] += element("clocks_event_reasons_counters", counter)
    built.files[QUERY] = "</gpu>".join([*gpus, end])
    return built


@pytest.mark.parametrize("stem", ["clocks_event_reason", "clocks_throttle_reason"])
@pytest.mark.parametrize(
    ("reason", "once", "twice"),
    [(REASONS[0], 1, 1), (REASONS[1], 1, 1), (REASONS[2], 0, 1), (REASONS[3], 0, 1), (REASONS[4], 0, 0)],
)
def test_which_reasons_count_at_once_and_which_only_if_they_last(stem, reason, once, twice):
    now = server([reason], stem=stem, seconds=60)
    assert len(check(now, since=server(stem=stem)).alarms) == once
    assert len(check(now, since=server([reason], stem=stem)).alarms) == twice


@pytest.mark.parametrize(("microseconds", "alarms"), [(5_000_000, set()), (7_000_000, {RULE})])
def test_the_drivers_counter_shows_a_slowdown_between_two_readings(microseconds, alarms):
    assert check(server(microseconds=microseconds, seconds=60), since=server(microseconds=0)).alarms == alarms


@pytest.mark.parametrize(("limits", "result"), [((500, 700, 700), "fail"), ((500, 500, 500), "pass")])
def test_a_power_limit_is_held_against_the_siblings(limits, result):
    assert check(server(limits=limits)).results[RULE] == result


@pytest.mark.parametrize(("limits", "low"), [((500, 500, 700), 2), ((700, 700, 750), 0), ((700, 750, 750), 1)])
def test_a_limit_lowered_on_most_counts_and_one_raised_on_a_few_does_not(limits, low):
    built, end = server(limits=limits), "</gpu_power_readings>"
    built.files[QUERY] = built.files[QUERY].replace(end, f"<default_power_limit>700 W</default_power_limit>{end}")
    assert sum(finding.rule == RULE for finding in check(built).findings) == low


def test_the_messages():
    assert_messages(
        RULE,
        heat=check(server([REASONS[0], REASONS[3]])),
        slow_clock=check(clocked((1200, 100, False), FAST, FAST)),
        power_brake=check(server([REASONS[1]])),
        seen_once=check(server([REASONS[2]])),
        lasting=check(server([REASONS[2]], microseconds=30_000_000, seconds=60), since=server(microseconds=0)),
        a_low_limit=check(server(limits=(500, 700, 700))),
    )


def test_a_count_from_another_boot_is_no_baseline():
    after = server(microseconds=7_000_000, seconds=60)
    after.boot_id = "boot-2"
    assert not check(after, since=server(microseconds=0)).alarms


def clocked(*gpus):
    """Each GPU is its clock, its load and whether it is at its power cap."""
    built = gpu_server(len(gpus))
    *parts, end = built.tree().files[QUERY].decode().split("</gpu>")
    for number, (mhz, load, is_capped) in enumerate(gpus):
        reasons = {"clocks_event_reason_sw_power_cap": "Active" if is_capped else "Not Active"}
        parts[number] += element("clocks", {"sm_clock": f"{mhz} MHz"}) + element("clocks_event_reasons", reasons)
        parts[number] += element("utilization", {"gpu_util": f"{load} %"})
    built.files[QUERY] = "</gpu>".join([*parts, end])
    return built


FAST, IDLE = (1980, 100, False), (345, 0, False)


@pytest.mark.parametrize(
    ("gpus", "is_slow"),
    [
        ([(1200, 100, False), FAST, FAST], True),
        ([(900, 100, True), FAST, IDLE], True),
        ([(1350, 100, True), FAST, FAST], False),
        ([IDLE, FAST, FAST], False),
        ([(1200, 100, False), (1980, 0, False), IDLE], False),
        ([(1200, 100, False)] * 3 + [FAST], False),
    ],
)
def test_a_busy_gpus_clock_is_held_against_its_busy_siblings(gpus, is_slow):
    assert check(clocked(*gpus)).alarms == ({RULE} if is_slow else set())


@pytest.mark.parametrize(("fault", "is_held"), [({"active": [REASONS[0]]}, True), ({"limits": (500, 700, 700)}, False)])
def test_a_slowdown_is_held_after_it_ends_and_a_raised_limit_is_not(fault, is_held):
    state = check(server(**fault), track="timer").state
    assert (RULE in check(server(seconds=300), state=state).alarms) == is_held
