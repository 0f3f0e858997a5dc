import pytest

from tests.builder import gpu_server
from tests.checking import check, later
from tests.golden import assert_messages
from tests.rules.results import grown

RULE = "pcie-errors"


@pytest.mark.parametrize(
    ("errors", "severities"),
    [
        ({"correctable": 9005}, []),
        ({"correctable": 9500}, ["warning"]),
        ({"nonfatal": 1}, ["warning"]),
        ({"fatal": 1}, ["critical"]),
    ],
)
def test_aer_is_judged_by_growth_at_either_end(server, errors, severities):
    server.nics[2].port.aer = {"correctable": 9000}
    after = later(server)
    after.nics[2].port.aer |= errors
    assert [each.severity for each in check(after, since=server).findings if "mlx5_2" in each.subjects] == severities


@pytest.mark.parametrize(("recoveries", "result"), [(3, "pass"), (3000, "fail")])
def test_a_nic_shows_its_links_errors_where_aer_counts_none(server, recoveries, result):
    after = later(server)
    after.nics[2].counters["rx_pci_signal_integrity"] = recoveries
    assert check(after, since=server).results["pcie-errors"] == result


def logged(seconds=60, files=None, **errors):
    after = later(server := gpu_server(1), seconds)
    after.nics[0].pci.aer = errors
    after.files |= {f"{after.nics[0].pci.folder}/{name}": text for name, text in (files or {}).items()}
    return check(after, since=server)


@pytest.mark.parametrize(
    ("seconds", "count", "result"), [(60, 60, "pass"), (60, 61, "fail"), (600, 600, "pass"), (600, 601, "fail")]
)
def test_one_corrected_error_a_second_is_allowed(seconds, count, result):
    assert logged(seconds, correctable=count).results[RULE] == result


@pytest.mark.parametrize(
    "files",
    [
        {"aer_dev_nonfatal": "UnsupReq 9\nTOTAL_ERR_NONFATAL 9"},
        {"aer_dev_correctable": "NonFatalErr 900\nTOTAL_ERR_COR 900"},
    ],
)
def test_what_a_probing_driver_causes_is_left_out(files):
    assert logged(files=files).results[RULE] == "pass"


def test_a_link_is_unchecked_only_where_neither_end_counts():
    server = gpu_server(1)
    for end, result in ((server.gpus[0].pci, "pass"), (server.gpus[0].port, "skipped")):
        server.files |= {f"{end.folder}/aer_dev_{kind}": None for kind in ("correctable", "nonfatal", "fatal")}
        assert check(later(server), since=server).results[RULE] == result


def test_the_messages():
    assert_messages(
        RULE,
        corrected=logged(correctable=1500),
        fatal=logged(correctable=3, nonfatal=2, fatal=1),
        counted_by_the_nic=grown(gpu_server(2), rx_pci_signal_integrity=3000),
    )


def test_a_counter_that_has_restarted_is_unchecked_and_hides_no_other():
    after = later(server := gpu_server(1))
    server.nics[0].port.aer, after.nics[0].pci.aer = {"correctable": 9}, {"fatal": 1}
    result = check(after, since=server)
    assert (result.alarms, result.why_unchecked(RULE)) == ({RULE}, {"the counter has restarted"})


@pytest.mark.parametrize(("errors", "severities"), [({"fatal": 1}, ["warning"]), ({"correctable": 3}, [])])
def test_a_fatal_error_is_an_alarm_on_a_first_run_even_if_every_nic_had_one(server, errors, severities):
    for nic in server.nics:
        nic.port.aer = errors
    assert [each.severity for each in check(server).findings if "mlx5_2" in each.subjects] == severities
