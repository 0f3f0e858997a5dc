"""Listens on ADDRESS and PORT, prints the port, and throws away what one client sends."""

import socket
import sys

listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
print(listener.getsockname()[1], flush=True)
connection, _ = listener.accept()
buffer = bytearray(1 << 22)
while connection.recv_into(buffer, 0, socket.MSG_TRUNC):  # which spares the copy
    pass
