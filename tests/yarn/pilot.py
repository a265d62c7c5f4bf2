"""A coordinator, and jobs that know of it only through spark-defaults.conf, as docs/pilot.md describes."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from checks import Failure, expect, wait_until
from event_log import EventLog
from hadoop import QUICK_JVM, Yarn

MAP_TASKS = 8
TOTAL = sum(partition + key for partition in range(MAP_TASKS) for key in range(1000))


class Pilot:
    """What one case starts, in a folder of its own."""

    def __init__(self, yarn: Yarn, name: str) -> None:
        self.yarn = yarn
        self.folder = Path(name).absolute()
        self.folder.mkdir()
        self.processes: list[subprocess.Popen[bytes]] = []
        self.environment = os.environ | {
            "APPORTION_HOME": str(self.folder),
            "HADOOP_CONF_DIR": str(yarn.conf),
            "SPARK_CONF_DIR": str(self.folder / "conf"),
            "SPARK_LOCAL_DIRS": str(self.folder),
            "SPARK_LOCAL_IP": "127.0.0.1",
        }

    def serve(self, config: str) -> None:
        """`config` continues the table [cluster]."""
        (self.folder / "apportion.toml").write_text(
            f'[cluster]\nadapter = "none"\nmemory_step = "1g"\n{config}'
        )
        log = self.folder / "coordinator.log"
        coordinator = self.start(log, "apportion", "serve", "--config", "apportion.toml")
        wait_until(
            "it listens", lambda: coordinator.poll() is not None or "dashboard is at" in log.read_text()
        )
        if coordinator.poll() is not None:
            raise Failure(log.read_text().strip())
        self.run("spark-jar")
        self.write_defaults()

    def write_defaults(self) -> None:
        settings = {
            "master": "yarn",
            "plugins.defaultList": "org.apportion.spark.ApportionPlugin",
            "driver.extraClassPath": self.folder / "apportion-spark.jar",
            "apportion.address": (self.folder / "address").read_text().strip(),
            "apportion.token.file": self.folder / "admin-token",
            "dynamicAllocation.enabled": "true",
            "driver.memory": "512m",
            "executor.memory": "512m",
            "driver.defaultJavaOptions": QUICK_JVM,
            "executor.defaultJavaOptions": QUICK_JVM,
            "yarn.am.extraJavaOptions": QUICK_JVM,
            "yarn.jars": f"local:{os.environ['SPARK_HOME']}/jars/*",
            "yarn.stagingDir": (self.folder / "staging").as_uri(),
            "eventLog.enabled": "true",
            "eventLog.compress": "false",
            "eventLog.rolling.enabled": "false",
            "locality.wait": "0",
            # On one node, executors would read each other's files, even those of one that has left.
            "shuffle.readHostLocalDisk": "false",
            "ui.enabled": "false",
        }
        for name in ["JAVA_HOME", "PYSPARK_PYTHON", "SPARK_LOCAL_IP"]:
            settings[f"yarn.appMasterEnv.{name}"] = settings[f"executorEnv.{name}"] = self.environment[name]
        (self.folder / "conf").mkdir()
        lines = [f"spark.{key} {value}\n" for key, value in settings.items()]
        (self.folder / "conf/spark-defaults.conf").write_text("".join(lines))

    def start(self, log: Path, *command: str) -> subprocess.Popen[bytes]:
        with open(log, "w") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def run(self, *arguments: str) -> str:
        result = subprocess.run(
            ["apportion", *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            raise Failure(f"apportion {arguments[0]}: {result.stderr.strip()}")
        return result.stdout

    def status(self) -> Any:
        return json.loads(self.run("status", "--json"))

    def charged_mib(self) -> int:
        return int(self.status()["cluster"]["used"].get("memory", 0))

    def stop(self) -> None:
        with suppress(Failure):
            (self.folder / "last-status.json").write_text(self.run("status", "--json"))
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self.yarn.kill_applications()


class Job:
    """A run of job.py. `settings` are Spark's, less the `spark.` in front."""

    def __init__(self, pilot: Pilot, name: str, manner: str, executors: int, *settings: str) -> None:
        self.yarn = pilot.yarn
        self.name = f"{pilot.folder.name}-{name}"
        self.folder = pilot.folder / name
        self.folder.mkdir()
        (self.folder / "totals").touch()
        own = [f"app.name={self.name}", f"eventLog.dir={self.folder.as_uri()}"]
        options = [word for setting in [*own, *settings] for word in ["--conf", f"spark.{setting}"]]
        call = [str(Path(__file__).with_name("job.py")), manner, str(executors), str(self.folder)]
        self.process = pilot.start(self.folder / "submit.log", "apportion-spark-submit", *options, *call)

    def record(self) -> Any:
        return next(record for record in self.yarn.applications() if record["name"] == self.name)

    def id(self) -> str:
        return str(self.record()["id"])

    def totals(self) -> list[int]:
        return [int(line) for line in (self.folder / "totals").read_text().split()]

    def wait_for_a_read(self, seconds: float = 240) -> None:
        before = len(self.totals())

        def has_read() -> bool:
            expect(f"the exit status of {self.name}, too early", self.process.poll(), None)
            return len(self.totals()) > before

        wait_until(f"{self.name} has read its shuffle", has_read, seconds)

    def finish(self) -> EventLog:
        """Checks what every job must show. The log is that of the last attempt."""
        (self.folder / "stop").touch()
        wait_until(f"{self.name} ends", lambda: self.process.poll() is not None)
        expect("the exit status", self.process.returncode, 0)
        wait_until("YARN knows the outcome", lambda: self.record()["finalStatus"] != "UNDEFINED")
        expect("YARN's final status", self.record()["finalStatus"], "SUCCEEDED")
        expect("the answers", set(self.totals()), {TOTAL})
        log = EventLog(max(self.folder.glob("application_*")))
        expect("failed tasks", log.failed_tasks(), [])
        expect("map tasks", len(log.map_tasks()), MAP_TASKS)
        return log
