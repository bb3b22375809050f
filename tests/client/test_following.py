import pytest
from hypothesis import given
from hypothesis import strategies as st

from portal.client.following import unseen

BAR = "".join(f"\r{n}%" for n in range(100))
CASES = {
    "the first read": ("", "a\n", "a\n"),
    "nothing new": ("a\nb\n", "a\nb\n", ""),
    "the same line again": ("a\na\n", "a\na\na\n", "a\n"),
    "a window that has moved": ("a\nb\nc\n", "b\nc\nd\n", "d\n"),
    "repeats in a window that has moved": ("a\nb\nb\n", "b\nb\nb\n", "b\n"),
    "the rest of a line": ("a\nhal", "a\nhalf\n", "f\n"),
    "the shorter end that is kept": ("a\nb\nc\n", "c\n", ""),
    "a line cut by the limit in bytes": (BAR, BAR[50:] + "\n", "\n"),
    "a character cut by it": ("é" + BAR, "\ufffd" + BAR + "\n", "\n"),
    "a new attempt": ("step 11\n", "1\n", "1\n"),
    "an empty read": ("a\n", "", ""),
}


@pytest.mark.parametrize(("before", "now", "added"), CASES.values(), ids=CASES)
def test_only_what_is_new_is_shown(before, now, added):
    assert unseen(before.encode(), now.encode()) == added.encode()


@given(st.lists(st.sampled_from([b"a\n", b"b\n", b"\n", b"a"])), st.integers(0, 50))
def test_a_log_that_fits_the_window_is_exact_however_it_repeats(pieces, cut):
    log = b"".join(pieces)
    assert unseen(log[:cut], log) == log[cut:]
