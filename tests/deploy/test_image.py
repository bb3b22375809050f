"""What the Dockerfile's text promises. tests/node/test_chart.py builds and runs the image."""

import re

from tests.deploy.compose import ROOT, instructions


def copied():
    """Each file or folder that the build takes from the checkout."""
    copies = [line.split() for line in instructions("COPY") if not line.startswith("--from")]
    return {source for *sources, _ in copies for source in sources}


def test_the_image_runs_as_a_numbered_user_who_is_not_root():
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", instructions("USER")[-1])


def test_a_build_is_sent_what_it_copies_and_nothing_else():
    rules = (ROOT / ".dockerignore").read_text().splitlines()

    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied()
