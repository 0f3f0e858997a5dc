"""Stands in for ib_write_bw. It speaks over loopback only, and behaves as FAKE_PERFTEST's file says."""

import json
import os
import socket
import sys
import time

RESULT = """\
---------------------------------------------------------------------------------------
                    RDMA_Write BW Test
 Dual-port       : OFF		Device         : {device}
---------------------------------------------------------------------------------------
 #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
Conflicting CPU frequency values detected: 800.000000 != 3100.000000. CPU Frequency is not max.
 65536      1494021          0.00               {gbps:<7.2f}		   0.747010
---------------------------------------------------------------------------------------"""


def main(arguments, folder):
    with open(f"{folder}/script.json") as file:
        script = json.load(file)
    if "--help" in arguments:
        sys.exit(" ".join(["--report_gbits", *script["options"]]))
    device, port = (arguments[arguments.index(flag) + 1] for flag in ("-d", "-p"))
    is_client = arguments[-1] == "127.0.0.1" and arguments[-2] != "--bind_source_ip"
    with open(f"{folder}/calls", "a") as calls:
        call = {"pid": os.getpid(), "argv": arguments, "is_client": is_client, "cpus": sorted(os.sched_getaffinity(0))}
        print(json.dumps(call), file=calls)
    if is_client:
        socket.create_connection(("127.0.0.1", int(port))).close()
    else:
        with socket.create_server(("127.0.0.1", int(port))) as door:
            door.accept()
    outcome = script["devices"].get(device, 391.5)
    if script["gpu_fails"] and any(argument.startswith("--use_") for argument in arguments):
        outcome = "Couldn't allocate MR"
    if outcome == "hang":
        time.sleep(60)
    if isinstance(outcome, str):
        sys.exit(outcome if is_client else 1)
    print(RESULT.format(device=device, gbps=outcome))


if __name__ == "__main__":
    main(sys.argv[1:], os.environ["FAKE_PERFTEST"])
