"""Programs that some tests need and that pip cannot install."""

import os
from typing import TypeVar

import pytest

T = TypeVar("T")


def need(found: T | None, hint: str) -> T:
    """Skip the test if nothing was found; with REQUIRE_PROGRAMS=1, as in CI, fail it."""
    if found:
        return found
    if os.environ.get("REQUIRE_PROGRAMS") == "1":
        pytest.fail(hint, pytrace=False)
    pytest.skip(hint)
