import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from hostcheck.collectors.job.queries.connections import ask
from hostcheck.collectors.job.tools.ss import parse_connections

FIGURES = "ino:7 sk:2 <->\n\t cubic rto:204 bytes_sent:9 bytes_acked:8"


@pytest.mark.parametrize(
    ("ends", "here", "there"),
    [
        ("ESTAB 0 0 192.0.2.1%eno1:40001 192.0.2.2:50001", "192.0.2.1", "192.0.2.2"),
        ("0 0 [::ffff:192.0.2.1]:40001 [::ffff:192.0.2.2]:50001", "192.0.2.1", "192.0.2.2"),
        ("ESTAB 0 0 [fe80::1]%ib0:40001 [fe80::2]:50001", "fe80::1", "fe80::2"),
    ],
)
def test_ss_is_read_in_each_of_its_forms(ends, here, there):
    closing = "CLOSE-WAIT 1 0 192.0.2.1:22 192.0.2.2:40000 ino:0\n"
    assert parse_connections(f"{closing}{ends} {FIGURES}\n") == [(7, here, 40001, there, 50001, 8, 0, 0)]


@pytest.mark.parametrize("text", ["ESTAB 0 0 192.0.2.1:40001 192.0.2.2:50001 ino:7\n", "ss: not found\n"])
def test_a_text_without_the_figures_is_refused(text):
    with pytest.raises(ValueError, match="connection"):
        parse_connections(text)


@pytest.mark.skipif(not shutil.which("ss"), reason="needs ss")
def test_the_kernels_answer_agrees_with_ss():
    with contextlib.ExitStack() as held:
        listener = held.enter_context(socket.create_server(("127.0.0.2", 0)))
        sender = held.enter_context(socket.create_connection(listener.getsockname(), source_address=("127.0.0.3", 0)))
        receiver = held.enter_context(listener.accept()[0])
        sender.sendall(bytes(5000))
        receiver.recv(5000, socket.MSG_WAITALL)
        inode = os.fstat(receiver.fileno()).st_ino
        theirs = parse_connections(subprocess.check_output(["ss", "-Htine", "src", "127.0.0.2"], text=True))
        (ours,) = [tuple(row) for row in ask()["connections"] if row[0] == inode]
    assert ours in theirs
    assert (ours[1], ours[3], ours[6]) == ("127.0.0.2", "127.0.0.3", 5000)
