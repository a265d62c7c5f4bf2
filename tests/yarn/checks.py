"""How a case fails."""

import time
from collections.abc import Callable


class Failure(Exception):
    pass


def expect(what: str, seen: object, expected: object) -> None:
    if seen != expected:
        raise Failure(f"{what}: {seen}, and not {expected}")


def wait_until(what: str, holds: Callable[[], object], seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:.0f} s in vain until {what}")
        time.sleep(0.5)
