"""A driver that speaks the protocol itself: it asks for executors for some tasks, and prints each grant.

    pip install grpcio grpcio-tools
    APPORTION_ADDRESS=127.0.0.1:7450 APPORTION_TOKEN=... python driver.py TASKS

It has no cluster, so it only says goodbye once it is granted an executor for each task. docs/protocol.md explains it.
"""

import os
import queue
import secrets
import sys
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).parent.parent / "proto"))
report = grpc.protos("apportion/v1/report.proto")
messages, services = grpc.protos_and_services("apportion/v1/driver.proto")


def main(tasks: int) -> None:
    outbox: queue.Queue[Any] = queue.Queue()

    def send(**message: Any) -> None:
        outbox.put(messages.SessionRequest(**message))

    hello = messages.Hello(
        application_id=f"example-{secrets.token_hex(4)}",
        name="Python example",
        mode=messages.MODE_ATTACHED,
        conf={"spark.dynamicAllocation.enabled": "true"},
        resume_token=secrets.token_hex(16),
    )
    send(hello=hello)
    service = services.DriverServiceStub(grpc.insecure_channel(os.environ["APPORTION_ADDRESS"]))
    token = [("authorization", f"Bearer {os.environ['APPORTION_TOKEN']}")]
    for response in service.Session(iter(outbox.get, None), metadata=token):
        match response.WhichOneof("message"):
            case "welcome" | "resync":
                stage = report.StageState(
                    stage=report.Stage(tasks=tasks), pending=[report.IndexRange(end=tasks)]
                )
                send(snapshot=report.Snapshot(stages=[stage]))
            case "grant":
                grant = response.grant
                print("granted", grant.executors[0], grant.wait.message, flush=True)
                # A real driver passes the total on to its cluster manager first.
                send(grant_applied=messages.GrantApplied(generation=grant.generation))
                if grant.executors[0] == tasks:
                    send(goodbye=messages.Goodbye())
            case "refusal":
                sys.exit(response.refusal.message)


if __name__ == "__main__":
    main(int(sys.argv[1]))
