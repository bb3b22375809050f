"""Other projects' files that tests read. They are not ours to ship, so they lie elsewhere."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "shared"


def copies_of(pattern):
    """The text of each file that matches. With none, the test is skipped."""
    if not (files := sorted(FOLDER.glob(pattern))):
        pytest.skip(f"There is no copy of {pattern} beside this checkout")
    return [file.read_text() for file in files]


def guide(number):
    return copies_of(f"*/{number:03}_*.txt")[0]
