"""No emulated NIC has DCB, so a C program packs the messages from the kernel's own headers."""

import socket
import subprocess
from pathlib import Path
from unittest import mock

from hostcheck.collectors.host import collect
from hostcheck.collectors.nic.qos import read_qos
from hostcheck.collectors.sources.live import LiveSource
from tests.builder import gpu_server


def test_the_question_and_the_answer_are_laid_out_as_in_the_kernels_headers(tmp_path):
    subprocess.run(["gcc", "-o", tmp_path / "pack", Path(__file__).with_name("dcb_messages.c")], check=True)
    question, answer = map(bytes.fromhex, subprocess.check_output(tmp_path / "pack", text=True).split())
    host = collect(gpu_server(1, netdev="eth10").capture())
    with mock.patch("socket.socket") as opened, mock.patch("fcntl.ioctl", side_effect=OSError):
        link = opened.return_value.__enter__.return_value
        link.recv.return_value = answer
        qos = read_qos(LiveSource(), host.rdma, host.netdevs)["eth10"]
    opened.assert_any_call(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    link.send.assert_called_once_with(question)
    assert qos.pfc.value == (3, 7)
    assert (qos.trust.value, qos.dscp_priorities.value, qos.roce_priority.value) == ("dscp", {26: 3, 48: 6}, 5)
    assert qos.buffers.value == (20016, 20016, 20016, 156096, 20016, 20016, 20016, 4096)
    assert qos.is_firmware_managed.value is False
