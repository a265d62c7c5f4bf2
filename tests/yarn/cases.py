"""The cases of tests/yarn/run. Each returns its figures."""

import sys
import time
from collections.abc import Callable
from functools import partial

from checks import Failure, expect, wait_until
from hadoop import SHUFFLE_JAR, Yarn
from pilot import Job, Pilot


def peak_executors(yarn: Yarn, *jobs: Job) -> int:
    holdings = yarn.holdings(*(job.id() for job in jobs))
    return max(sum(each.was_launched and not each.is_master for each in held) for held in holdings)


def expect_nothing_left(pilot: Pilot) -> None:
    wait_until("YARN holds nothing", lambda: pilot.yarn.allocated_mib() == 0, 30)
    wait_until("nothing is charged", lambda: not any(pilot.status()["cluster"]["used"].values()), 30)
    wait_until("no application is listed", lambda: not pilot.status()["applications"], 30)


def stays_under_its_cap(deploy_mode: str, pilot: Pilot) -> str:
    pilot.serve("max = { executors = 2 }")
    job = Job(pilot, "job", "busy", 2, f"submit.deployMode={deploy_mode}")
    job.wait_for_a_read()
    job.wait_for_a_read()
    log = job.finish()
    expect("most executors in the event log", log.peak_executors(), 2)
    expect("most executors in YARN's log", peak_executors(pilot.yarn, job), 2)
    expect_nothing_left(pilot)
    return f"{len(log.events('TaskEnd'))} tasks on at most 2 executors"


def preemption(pilot: Pilot) -> str:
    pilot.serve("""
        max = { executors = 3 }
        [[tenants]]
        name = "batch"
        [[tenants]]
        name = "notebooks"
        guaranteed = { executors = 2 }
    """)
    batch = Job(pilot, "batch", "busy", 3, "apportion.tenant=batch")
    batch.wait_for_a_read()
    notebook = Job(pilot, "notebook", "busy", 2, "apportion.tenant=notebooks")
    notebook.wait_for_a_read()
    batch.wait_for_a_read()
    log = batch.finish()
    asked = notebook.finish()
    expect("executors with map output that were taken", log.writers_gone_before_last_job(), 2)
    expect("most executors in YARN's log", peak_executors(pilot.yarn, batch, notebook), 3)
    expect_nothing_left(pilot)
    waited = asked.events("ExecutorAdded")[1]["Timestamp"] - asked.events("JobStart")[0]["Submission Time"]
    return f"2 of 3 executors moved in {waited / 1000:.0f} s; the batch read {len(batch.totals())} times"


def killed_attempt(pilot: Pilot) -> str:
    pilot.serve("max = { executors = 2 }")
    job = Job(pilot, "job", "idle", 2, "submit.deployMode=cluster")
    job.wait_for_a_read()
    killed = pilot.yarn.kill_master(job.id())
    start = time.monotonic()
    expect(f"an agent is among {killed}", "apportion-agent" in killed, True)
    job.wait_for_a_read()
    charged = [
        str(each["attempt"]) for each in pilot.status()["applications"] if any(each["charged"].values())
    ]
    expect("attempts that are charged", charged, ["2"])
    expect("MiB charged", pilot.charged_mib(), pilot.yarn.allocated_mib())
    log = job.finish()
    seconds = time.monotonic() - start
    expect("the attempt that finished", log.events("ApplicationStart")[0]["App Attempt ID"], "2")
    expect("most executors in YARN's log", peak_executors(pilot.yarn, job), 2)
    expect_nothing_left(pilot)
    figures = f"attempt 2 finished {seconds:.0f} s after the kill"
    if seconds > 60:
        raise Failure(figures)
    return figures


def charges(deploy_mode: str, pilot: Pilot) -> str:
    """An executor asks for 1084 MiB and gets 2048. With the ApplicationMaster's 1024, two fill the cap."""
    pilot.serve('[[tenants]]\nname = "capped"\nmax = { memory = "5g" }')
    settings = [f"submit.deployMode={deploy_mode}", "apportion.tenant=capped", "executor.memory=700m"]
    job = Job(pilot, "job", "busy", 2, *settings)
    for _ in range(3):
        job.wait_for_a_read()
    expect("MiB charged and reserved", (pilot.charged_mib(), pilot.yarn.allocated_mib()), (5120, 5120))
    job.finish()
    holdings = list(pilot.yarn.holdings(job.id()))
    launched = max(sum(each.mib for each in held if each.was_launched) for held in holdings)
    expect("most MiB in launched containers", launched, 5120)
    expect_nothing_left(pilot)
    peak = max(sum(each.mib for each in held) for held in holdings)
    return f"5120 MiB charged and reserved; at most {peak} with containers that were never launched"


def shuffle_service(pilot: Pilot) -> str:
    pilot.serve("max = { executors = 2 }")
    settings = ["shuffle.service.enabled=true", "dynamicAllocation.executorIdleTimeout=5s"]
    job = Job(pilot, "job", "idle", 2, *settings)
    job.wait_for_a_read()
    start = time.monotonic()
    wait_until("only the ApplicationMaster is left", lambda: job.record()["runningContainers"] == 1, 60)
    seconds = time.monotonic() - start
    wait_until("only it is charged", lambda: pilot.charged_mib() == pilot.yarn.allocated_mib(), 30)
    log = job.finish()
    expect("executors with map output that left", log.writers_gone_before_last_job(), 2)
    expect_nothing_left(pilot)
    return f"no executor after {seconds:.0f} s of idling, and the shuffle was read again"


CASES: dict[str, Callable[[Pilot], str]] = {
    "client": partial(stays_under_its_cap, "client"),
    "cluster": partial(stays_under_its_cap, "cluster"),
    "preemption": preemption,
    "killed_attempt": killed_attempt,
    "client_charges": partial(charges, "client"),
    "cluster_charges": partial(charges, "cluster"),
    "shuffle_service": shuffle_service,
}


def passes(yarn: Yarn, name: str) -> bool:
    if name == "shuffle_service" and not SHUFFLE_JAR:
        print(f"{name}: skipped, since SPARK_SHUFFLE_JAR is not set")
        return True
    pilot = Pilot(yarn, name)
    try:
        print(f"{name}: passed: {CASES[name](pilot)}")
        return True
    except Failure as failure:
        print(f"{name}: FAILED: {failure}")
        return False
    finally:
        pilot.stop()


def main() -> None:
    names = dict.fromkeys(sys.argv[1:] or CASES)
    if unknown := names.keys() - CASES.keys():
        sys.exit(f"there is no case {', '.join(unknown)}; the cases are {', '.join(CASES)}")
    yarn = Yarn()
    print("Hadoop", yarn.ask("info")["clusterInfo"]["hadoopVersion"])
    if failed := [name for name in names if not passes(yarn, name)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
