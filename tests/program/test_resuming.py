"""A drained node returns only on proof. The scheduler here does what hostcheck-health and the Node condition do."""

import copy
import random

import pytest

from hostcheck.state.memory import SERVE, TIMER, State
from tests.builder import gpu_server
from tests.gpu_texts import NVLINKS, QUERY
from tests.stories import DAY, HOUR, Story


class Node(Story):
    def __init__(self, *arguments, **options):
        self.needs = set()
        super().__init__(*arguments, **options)

    def tick(self, seconds=150, track=TIMER):
        """Returns whether the node is in service."""
        super().tick(seconds, track)
        if self.verdict.state == "fault":
            self.needs |= set(self.verdict.needs)
        elif self.verdict.state == "good" and not self.verdict.unproven(self.needs):
            self.needs = set()
        return not self.needs

    def lose_state(self):
        self.state = State()

    def answer(self, old, new, count=-1, path=QUERY):
        self.server.files[path] = self.server.tree().files[path].decode().replace(old, new, count)

    def port_file(self, number):
        nic = self.server.nics[number]
        return f"{nic.pci.folder}/infiniband/{nic.name}/ports/1/state"


@pytest.fixture
def node():
    return Node(gpu_server(2, link_layer="InfiniBand", address=None))


def drain_for_an_xid(node):
    node.xid(code=79)
    assert not node.tick()


@pytest.mark.parametrize("keeps_state", [True, False])
def test_after_a_power_cycle_the_node_waits_for_its_links(node, keeps_state):
    drain_for_an_xid(node)
    node.reboot(uptime=0)
    if not keeps_state:
        node.lose_state()
    node.server.nics[0].state = node.server.nics[1].state = "DOWN"
    assert not node.tick(70) and not node.tick(400)
    node.server.nics[0].state = node.server.nics[1].state = "ACTIVE"
    assert node.tick()


def test_a_fabric_that_waits_in_the_boot_grace_has_not_passed(node):
    node.answer("Completed", "In Progress")
    assert node.tick() and not node.tick()
    node.reboot(uptime=0)
    assert not node.tick(90)
    del node.server.files[QUERY]
    assert node.tick(30)


def test_a_port_that_fails_for_the_networks_sake_has_not_passed(node):
    node.server.nics[1].state = "DOWN"
    node.tick()
    node.server.nics[1].state = "INIT"
    assert not node.tick()
    node.server.nics[0].state, node.server.nics[1].state = "INIT", "ACTIVE"
    assert node.tick()


def test_a_gpu_that_was_gone_before_the_first_check_must_come_back(node):
    whole = copy.deepcopy(node.server)
    node.lose_state()
    node.xid(code=79)
    node.server.remove(node.server.gpus[0])
    assert not node.tick()
    node.reboot()
    assert not node.tick()
    node.server.gpus, node.server.devices = whole.gpus, whole.devices
    assert node.tick()


@pytest.mark.parametrize("way_out", ["repair", "ack"])
def test_a_lost_nic_behind_an_xid_is_not_forgotten_with_the_state(node, way_out):
    whole = copy.deepcopy(node.server)
    node.server.remove(node.server.nics[1])
    drain_for_an_xid(node)
    node.reboot()
    node.lose_state()
    assert not node.tick() and not node.tick()
    if way_out == "ack":
        node.ack("device-missing")
    else:
        node.server.nics, node.server.devices = whole.nics, whole.devices
    assert node.tick()


def test_a_repeat_offender_is_not_forgotten_with_the_state(node):
    for _ in range(3):
        drain_for_an_xid(node)
        node.reboot()
        node.tick()
    node.lose_state()
    assert not node.tick()
    node.ack("repeat-offender")
    assert node.tick()


def test_a_step_of_the_clock_ends_no_hold(node):
    node.server.nics[1].pci.aer = {"fatal": 1}
    assert not node.tick()
    node.boot_time += DAY
    assert not node.tick()
    node.boot_time -= 2 * DAY
    assert node.tick(HOUR)


def test_only_a_gap_that_the_good_host_had_too_is_not_waited_for(node):
    node.server.files["/queries/kmsg.json"] = None
    node.server.nics[1].state = "DOWN"
    assert not node.tick()
    node.server.nics[1].state = "ACTIVE"
    assert not node.tick() and "waiting for gpu-errors" in node.verdict.why
    node.ack("gpu-errors")
    assert node.tick()

    blind = Node(node.server)
    blind.server.nics[1].state = "DOWN"
    assert not blind.tick()
    blind.server.nics[1].state = "ACTIVE"
    assert blind.tick()


@pytest.mark.parametrize("config", ['severity.rdma-port-down = "warning"', 'nics.other = ["mlx5_1"]'])
def test_the_config_can_end_a_fault(node, config):
    node.server.nics[1].state = "DOWN"
    assert not node.tick()
    node.config = config
    assert node.tick()


def test_ack_clears_only_its_own_rule_and_device_and_no_later_xid(node):
    first, second = (gpu.pci.bdf for gpu in node.server.gpus)
    node.xid(0, lag=180)
    node.xid(1, lag=180)
    node.server.remove(node.server.nics[1])
    node.tick()
    node.ack("gpu-errors", devices=[first])
    node.ack("rdma-port-down", "rdma-rate-degraded")
    node.tick(10)
    assert node.result.subjects("gpu-errors") == {second} and "device-missing" in node.result.alarms
    node.xid(0, lag=180)
    node.tick(10)
    assert node.result.subjects("gpu-errors") == {first, second}


def test_ack_of_a_flap_hides_no_event_before_it_or_after_it(node):
    node.flap(0)
    node.tick()
    node.server.uptime += 30
    node.server.nics[0].pci.aer = {"fatal": 1}
    node.ack("rdma-link-flapping")
    node.flap(1)
    node.tick(30)
    assert "pcie-errors" in node.result.alarms and "mlx5_0" not in node.result.subjects("rdma-link-flapping")
    assert "mlx5_1" in node.result.subjects("rdma-link-flapping")


MID_RESET = {
    "lost": ("<performance_state>P0", "<performance_state>GPU is lost", 1),
    "needs a reset": ("<performance_state>P0", "<performance_state>[GPU requires reset]", 1),
    "one outside the fabric": ("Completed", "In Progress", 1),
    "all outside the fabric": ("Completed", "In Progress"),
    "links down": ("26.562 GB/s", "<inactive>", 18, NVLINKS),
}


@pytest.mark.parametrize("answer", MID_RESET)
def test_one_answer_from_the_middle_of_a_reset_drains_nothing_and_two_do(answer):
    node = Node(gpu_server(4))
    node.answer(*MID_RESET[answer])
    assert node.tick() and node.verdict.state == "unknown"
    assert not node.tick()


class Saboteur:
    """Stages faults and repairs at random, and knows which faults stand."""

    def __init__(self, seed):
        self.dice, self.node = random.Random(seed), Node(gpu_server(2, link_layer="InfiniBand", address=None))
        self.whole = copy.deepcopy(self.node.server)
        self.standing, self.hidden, self.told = set(), set(), []

    def step(self):
        actions = (*[self.break_, self.repair] * 3, self.reboot, self.reboot, self.hide, self.show, self.step_clock)
        action = self.dice.choice(actions)
        action()
        self.told.append((action.__name__, sorted(self.standing), sorted(self.hidden)))
        self.stage()

    def break_(self):
        fault = self.dice.choice(["xid", "down", "no subnet manager", "lost nic", "lost gpu", "fabric"])
        if fault == "xid":
            self.node.xid(code=79, lag=self.dice.choice([0, 0.5]))
        # The network's fault drains nothing by itself, but it is no repair of a port.
        if fault != "no subnet manager" or "down" in self.standing:
            self.standing.add(fault)

    def repair(self):
        fault = self.dice.choice(sorted(self.standing) or [None])
        if fault == "xid":
            self.node.ack("gpu-errors", devices=[self.whole.gpus[0].pci.bdf])
        self.standing -= {fault, "no subnet manager"}

    def reboot(self):
        self.node.reboot(uptime=0)
        self.standing.discard("xid")
        if self.dice.random() < 0.4:
            self.node.lose_state()

    def hide(self):
        self.hidden.add(self.dice.choice([self.node.port_file(0), "/queries/kmsg.json", QUERY]))

    def show(self):
        self.hidden.clear()

    def step_clock(self):
        self.node.boot_time += self.dice.choice([-30 * DAY, -HOUR, 2 * HOUR, 30 * DAY])

    def stage(self):
        server, whole = self.node.server, copy.deepcopy(self.whole)
        server.devices, server.gpus, server.nics, server.files = whole.devices, whole.gpus, whole.nics, {}
        if "down" in self.standing:
            server.nics[0].state = "INIT" if "no subnet manager" in self.standing else "DOWN"
        if "lost nic" in self.standing:
            server.remove(server.nics[1])
        if "lost gpu" in self.standing:
            server.remove(server.gpus[1])
        if "fabric" in self.standing:
            self.node.answer("Completed", "In Progress")
        server.files |= dict.fromkeys(self.hidden, "?")


@pytest.mark.parametrize("seed", range(6))
def test_no_node_is_resumed_while_a_staged_fault_stands(seed):
    saboteur = Saboteur(seed)
    node, dice = saboteur.node, saboteur.dice
    was_in_service, drains = True, 0
    for _ in range(25):
        saboteur.step()
        is_in_service = node.tick(dice.choice([20, 150, 400]), dice.choice([TIMER, TIMER, SERVE]))
        assert was_in_service or not is_in_service or not saboteur.standing, saboteur.told
        drains += was_in_service and not is_in_service
        was_in_service = is_in_service
    assert drains

    # A node that is never resumed would pass the test above.
    saboteur.standing, saboteur.hidden = set(), set()
    saboteur.stage()
    node.reboot()
    node.ack("repeat-offender")
    assert node.tick(), saboteur.told
