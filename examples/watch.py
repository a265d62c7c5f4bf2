"""Draws each application's executors whenever they change: watch.py APPORTION PID..., until those pids end."""

import json
import os
import subprocess
import sys
import time
from typing import Any


def describe(app: dict[str, Any]) -> str:
    count = app["executors"]
    bar = "#" * count["running"] + "+" * count["starting"] + "-" * count["leaving"]
    return f"{app['tenant']} [{bar:<4}] {app['tasks']['pending']:>2} tasks wait"


def main() -> None:
    apportion, *pids = sys.argv[1:]
    print("# running   + starting   - leaving")
    started, shown = time.monotonic(), None
    while any(os.path.exists(f"/proc/{pid}/cwd") for pid in pids):
        status = json.loads(subprocess.check_output([apportion, "status", "--json"]))
        apps = sorted(status["applications"], key=lambda app: str(app["tenant"]))
        counts = [[app["executors"][state] for state in ("running", "starting", "leaving")] for app in apps]
        if counts != shown:
            cluster = status["cluster"]
            use = f"cluster {cluster['used']['executors']}/{cluster['max']['executors']}"
            print(f"{time.monotonic() - started:3.0f} s", use, *map(describe, apps), sep="   ", flush=True)
            shown = counts
        time.sleep(0.25)


if __name__ == "__main__":
    main()
