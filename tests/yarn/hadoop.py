"""A ResourceManager and a NodeManager in the working directory, and the ResourceManager's records."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from checks import Failure, wait_until

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SHUFFLE_JAR = os.environ["SPARK_SHUFFLE_JAR"]
JAR_FOLDERS = ["common", "common/lib", "hdfs", "hdfs/lib", "yarn", "yarn/lib", "yarn/timelineservice"]
LOGGING = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d %p %c{1}: %m%n
"""
AUDIT_LINE = re.compile(r"OPERATION=AM (Allocated|Released) Container.*CONTAINERID=(\w+).*<memory:(\d+)")


@dataclass(frozen=True)
class Container:
    mib: int
    is_master: bool
    # YARN may fill an ask twice. Spark gives the second container back, and never launches it.
    was_launched: bool


def write_settings(file: Path, prefix: str, settings: Mapping[str, object]) -> None:
    properties = "".join(
        f"<property><name>{prefix}{name}</name><value>{escape(str(value))}</value></property>\n"
        for name, value in settings.items()
    )
    file.write_text(f"<configuration>\n{properties}</configuration>\n")


class Yarn:
    """The daemons use their default ports, and run until the namespace ends."""

    def __init__(self) -> None:
        self.folder = Path("yarn").absolute()
        self.conf = self.folder / "conf"
        self.conf.mkdir(parents=True)
        self.configure()
        daemons = [self.start("ResourceManager"), self.start("NodeManager")]

        def has_node() -> bool:
            if any(daemon.poll() is not None for daemon in daemons):
                raise Failure(f"a daemon has ended; see its log in {self.folder}")
            with suppress(OSError, ValueError):
                return bool(self.ask("metrics")["clusterMetrics"]["activeNodes"])
            return False

        wait_until("the NodeManager has registered", has_node)

    def configure(self) -> None:
        site: dict[str, object] = {
            "resourcemanager.hostname": "127.0.0.1",
            "resourcemanager.connect.retry-interval.ms": 1000,
            "nodemanager.hostname": "127.0.0.1",
            "nodemanager.local-dirs": self.folder / "local",
            "nodemanager.log-dirs": self.folder / "logs",
            "nodemanager.resource.memory-mb": 16384,
            "nodemanager.vmem-check-enabled": "false",
            "nodemanager.disk-health-checker.enable": "false",
            "scheduler.minimum-allocation-mb": 1024,
        }
        if SHUFFLE_JAR:
            site["nodemanager.aux-services"] = "spark_shuffle"
            site["nodemanager.aux-services.spark_shuffle.class"] = (
                "org.apache.spark.network.yarn.YarnShuffleService"
            )
        queues = {"root.queues": "default", "root.default.capacity": 100, "maximum-am-resource-percent": 1}
        write_settings(self.conf / "yarn-site.xml", "yarn.", site)
        write_settings(self.conf / "capacity-scheduler.xml", "yarn.scheduler.capacity.", queues)
        write_settings(self.conf / "core-site.xml", "hadoop.", {"tmp.dir": self.folder / "tmp"})
        (self.folder / "log4j.properties").write_text(LOGGING)

    def start(self, daemon: str) -> subprocess.Popen[bytes]:
        jars = [f"{os.environ['HADOOP_HOME']}/share/hadoop/{folder}/*" for folder in JAR_FOLDERS]
        if daemon == "NodeManager" and SHUFFLE_JAR:
            jars.insert(0, SHUFFLE_JAR)
        command = [
            f"{os.environ['HADOOP_JAVA_HOME']}/bin/java",
            *QUICK_JVM.split(),
            "-Xmx512m",
            "-XX:+IgnoreUnrecognizedVMOptions",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            f"-Dlog4j.configuration=file:{self.folder}/log4j.properties",
            "-cp",
            ":".join([str(self.conf), *jars]),
            f"org.apache.hadoop.yarn.server.{daemon.lower()}.{daemon}",
        ]
        with open(self.folder / f"{daemon}.log", "w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log)

    def ask(self, path: str, change: object = None) -> Any:
        connection = HTTPConnection("127.0.0.1", 8088, timeout=30)
        method, body = ("PUT", json.dumps(change)) if change else ("GET", None)
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        connection.request(method, f"/ws/v1/cluster/{path}?user.name=root", body, headers)
        with connection.getresponse() as response:
            return json.load(response)

    def allocated_mib(self) -> int:
        return int(self.ask("metrics")["clusterMetrics"]["allocatedMB"])

    def applications(self) -> list[Any]:
        return list((self.ask("apps")["apps"] or {}).get("app", []))

    def kill_applications(self) -> None:
        for application in self.applications():
            if application["finalStatus"] == "UNDEFINED":
                self.ask(f"apps/{application['id']}/state", {"state": "KILLED"})
        wait_until("YARN holds nothing", lambda: self.allocated_mib() == 0)

    def holdings(self, *applications: str) -> Iterator[list[Container]]:
        """What these applications held together, after each change in the ResourceManager's audit log."""
        log = (self.folder / "ResourceManager.log").read_text()
        launched = set(re.findall(r"(container_\w+) Container Transitioned from \w+ to RUNNING", log))
        masters = set(re.findall(r"Done launching container Container: \[ContainerId: (\w+)", log))
        prefixes = tuple(application.replace("application", "container") for application in applications)
        held: dict[str, Container] = {}
        for change, name, mib in AUDIT_LINE.findall(log):
            if name.startswith(prefixes):
                if change == "Allocated":
                    held[name] = Container(int(mib), name in masters, name in launched)
                else:
                    held.pop(name, None)
                yield list(held.values())

    def kill_master(self, application: str) -> list[str]:
        """Kills all of its container at once, as the loss of its node would. Returns the programs' names."""
        attempt = self.ask(f"apps/{application}/appattempts")["appAttempts"]["appAttempt"][-1]
        inside: dict[int, tuple[int, str]] = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink().name == attempt["containerId"]:
                    pid = int(process.name)
                    inside[pid] = os.getpgid(pid), (process / "comm").read_text().strip()
        # The NodeManager's own wrapper works in that folder too, but its group's leader does not.
        groups = {group for group, _ in inside.values() if group in inside}
        for group in groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        return [name for group, name in inside.values() if group in groups]
