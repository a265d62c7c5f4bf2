"""A whole external adapter, whose containers are processes on its own machine.

    pip install grpcio grpcio-tools
    SPARK_HOME=... python external_adapter.py 127.0.0.1:7460 TOKEN_FILE WORK_FOLDER

It keeps its state in memory, so it ends its executors when it ends. docs/adapters.md explains the calls.
"""

import asyncio
import contextlib
import hmac
import json
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).parent.parent / "proto"))
messages, services = grpc.protos_and_services("apportion/v1/adapter.proto")

Key = tuple[str, int, int]


def key_of(request: Any) -> Key:
    return request.cluster, request.container.application, request.container.executor


def container_id(key: Key) -> Any:
    return messages.ContainerId(application=key[1], executor=key[2])


class Adapter:
    def __init__(self, token: str, folder: Path) -> None:
        self.header = f"Bearer {token}".encode()
        self.folder = folder
        # Each task runs one container. Cancelling it ends the container.
        self.containers: dict[Key, asyncio.Task[None]] = {}
        self.watches: dict[asyncio.Queue[Any], str] = {}

    async def check_token(self, context: Any) -> None:
        header = dict(context.invocation_metadata()).get("authorization", "")
        if not hmac.compare_digest(header.encode(), self.header):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is not valid")

    def folder_of(self, cluster: str, application: int) -> Path:
        return self.folder / f"{cluster.encode().hex()}-{application}"

    async def start(self, request: Any, folder: Path) -> asyncio.subprocess.Process:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # In a file, since options may hold secrets and anyone can read a command line.
        quoted = (json.dumps(option, ensure_ascii=False) for option in request.java_options)
        (folder / "options").write_text("\n".join(quoted))
        spark, java = os.environ["SPARK_HOME"], os.environ.get("JAVA_HOME", "/usr") + "/bin/java"
        class_path = ":".join([*request.class_path, f"{spark}/conf", f"{spark}/jars/*"])
        environment = {"PATH": os.environ["PATH"], **request.environment, "SPARK_HOME": spark}
        command = [java, "@options", "-cp", class_path, *request.arguments]
        with (folder / "log").open("w") as log:
            return await asyncio.create_subprocess_exec(
                *command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    async def run(self, request: Any) -> None:
        key = key_of(request)
        folder = self.folder_of(key[0], key[1]) / str(key[2])
        try:
            process = await self.start(request, folder)
        except (OSError, ValueError) as error:
            ended = messages.ContainerExit(code=1, message=str(error))
        else:
            with contextlib.suppress(asyncio.CancelledError):
                await process.wait()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            code = await process.wait()
            log = (folder / "log").read_text(errors="replace")[-4000:]
            ended = messages.ContainerExit(code=code if code >= 0 else 128 - code, message=log)
        for watch, cluster in self.watches.items():
            if cluster == key[0]:
                watch.put_nowait(messages.Notice(container=container_id(key), exited=ended))

    async def Launch(self, request: Any, context: Any) -> Any:
        await self.check_token(context)
        key = key_of(request)
        if key not in self.containers:
            self.containers[key] = asyncio.create_task(self.run(request))
            self.containers[key].add_done_callback(lambda _: self.containers.pop(key))
        return messages.LaunchResponse()

    async def Stop(self, request: Any, context: Any) -> Any:
        await self.check_token(context)
        if container := self.containers.get(key_of(request)):
            container.cancel()
            await asyncio.wait([container])
        return messages.StopResponse(gone=True)

    async def Watch(self, request: Any, context: Any) -> AsyncIterator[Any]:
        await self.check_token(context)
        notices: asyncio.Queue[Any] = asyncio.Queue()
        self.watches[notices] = request.cluster
        try:
            listed = [container_id(key) for key in self.containers if key[0] == request.cluster]
            yield messages.WatchResponse(listing=messages.Listing(containers=listed))
            while True:
                yield messages.WatchResponse(notice=await notices.get())
        finally:
            del self.watches[notices]

    async def CleanUp(self, request: Any, context: Any) -> Any:
        await self.check_token(context)
        shutil.rmtree(self.folder_of(request.cluster, request.application), ignore_errors=True)
        return messages.CleanUpResponse()


async def serve(address: str, token_file: str, folder: str) -> None:
    server, stop = grpc.aio.server(), asyncio.Event()
    adapter = Adapter(Path(token_file).read_text().strip(), Path(folder).absolute())
    services.add_AdapterServiceServicer_to_server(adapter, server)
    server.add_insecure_port(address)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await server.start()
    await stop.wait()
    await server.stop(None)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
