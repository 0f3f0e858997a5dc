from hostcheck.rules.policy import Policy
from hostcheck.rules.views.fleet.expectations import shortfalls
from tests.builder import gpu_server
from tests.fleets import members_of, report_of


def test_a_rail_below_the_expected_rate_names_only_its_own_card():
    server = gpu_server(2)
    (report,) = members_of([report_of(server)])
    found = shortfalls(report, Policy(expected_gbps=800))
    assert [finding.subjects for finding in found] == [(nic.name, nic.pci.bdf) for nic in server.nics]
