"""Wait on a condition, never on the clock."""

import time


def eventually(check, timeout=30):
    """Poll `check` until it returns something truthy. A failed assertion means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            result = check()
        except AssertionError:
            if late:
                raise
        else:
            if result:
                return result
            assert not late, f"still {result!r} after {timeout} s"
        time.sleep(0.05)
