"""What Spark's own event log says happened."""

import json
from pathlib import Path
from typing import Any


class EventLog:
    def __init__(self, file: Path) -> None:
        self.all = [json.loads(line) for line in file.read_text().splitlines()]

    def events(self, kind: str) -> list[Any]:
        return [event for event in self.all if event["Event"] == f"SparkListener{kind}"]

    def peak_executors(self) -> int:
        alive: set[str] = set()
        peak = 0
        for event in self.all:
            if event["Event"] == "SparkListenerExecutorAdded":
                alive.add(event["Executor ID"])
            elif event["Event"] == "SparkListenerExecutorRemoved":
                alive.discard(event["Executor ID"])
            peak = max(peak, len(alive))
        return peak

    def failed_tasks(self) -> list[str]:
        """Fetch failures and killed tasks are among them."""
        reasons = [end["Task End Reason"]["Reason"] for end in self.events("TaskEnd")]
        return [reason for reason in reasons if reason != "Success"]

    def map_tasks(self) -> list[Any]:
        return [end["Task Info"] for end in self.events("TaskEnd") if end["Task Type"] == "ShuffleMapTask"]

    def writers_gone_before_last_job(self) -> int:
        """How many of the executors that ran a map task had left by then."""
        start = self.events("JobStart")[-1]["Submission Time"]
        gone = {
            event["Executor ID"] for event in self.events("ExecutorRemoved") if event["Timestamp"] < start
        }
        return len(gone & {task["Executor ID"] for task in self.map_tasks()})
