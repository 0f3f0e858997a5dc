from tests.builder import gpu_server
from tests.checking import check
from tests.golden import assert_messages
from tests.rules.servers import odd_rail, with_files

RULE = "qos-inconsistent"


def test_a_protected_rail_is_not_the_odd_one_beside_unprotected_ones():
    assert check(odd_rail({"pfc": (4,)}, pfc=(3,))).alarms == {"pfc-priority-mismatch"}


def test_rails_of_another_driver_are_no_siblings():
    server = odd_rail(pfc=(3, 4))
    server.nics[1].pci.driver = "bnxt_en"
    assert RULE not in check(server).alarms


def test_two_rails_are_enough_to_compare():
    assert [check(gpu_server(rails)).results[RULE] for rails in (1, 2)] == ["not-applicable", "pass"]


def test_a_setting_is_unchecked_where_only_some_rails_show_it():
    assert check(gpu_server(2, ecn=None)).results[RULE] == "pass"
    assert check(odd_rail(ecn=None)).results[RULE] == "skipped"


def test_the_messages():
    server = odd_rail(forced_class=104)
    server.files[f"{server.nics[1].pci.folder}/net/rail1/ecn/roce_np/cnp_dscp"] = "46"
    assert_messages(RULE, more_pfc=check(odd_rail(pfc=(3, 4))), two_settings=check(server))


def test_rails_that_all_hide_their_pfc_are_unchecked():
    server = with_files(gpu_server(2), {f"/queries/dcb_rail{number}.json": None for number in (0, 1)})
    assert check(server).results[RULE] == "skipped"
