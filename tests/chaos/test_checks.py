"""Tests each check on a valid history with one thing changed."""

import pytest

from tests.chaos.cases import entitlement, ledger, lifecycle, operators, tenants, waiting
from tests.chaos.cases.stories import Story
from tests.chaos.checks import GUARANTEES, RULES, check
from tests.chaos.coverage import exercised, missed
from tests.chaos.history import Project
from tests.chaos.plan import MIX, Planner
from tests.chaos.sabotage import SABOTAGE

TOPICS = (entitlement, ledger, lifecycle, operators, tenants, waiting)
SOUND = {name: case for topic in TOPICS for name, case in topic.SOUND.items()}
BROKEN = [case for topic in TOPICS for case in topic.BROKEN]


def violations_in(case):
    return check(case.history() if isinstance(case, Story) else case)


@pytest.mark.parametrize("name", SOUND)
def test_a_valid_history_passes(name):
    assert violations_in(SOUND[name]) == []


@pytest.mark.parametrize(("rule", "words", "case"), BROKEN)
def test_a_broken_promise_is_named(rule, words, case):
    found = violations_in(case)
    assert [each for each in found if each.rule == rule and words in each.text], found


def test_every_check_is_shown_to_fail():
    assert {rule for rule, _, _ in BROKEN} == set(RULES)


@pytest.mark.parametrize("number", range(1, 11))
def test_each_guarantee_has_a_sabotage(number):
    assert {rule for _, rule in SABOTAGE.values()} & set(GUARANTEES[number])


def test_a_feature_counts_only_if_a_pod_with_it_ran():
    ran, launched = Story(volume="data"), Story(volume="data").change("", things=[])
    assert exercised(ran.history())["ran: with a volume"] == 1
    assert "ran: with a volume" in missed(launched.history())


def test_a_seed_fixes_operations_of_every_kind():
    roles = ("lab", "class", "kueue", "external", "broken")
    planners = [Planner(7, [Project(role, role) for role in roles]) for _ in range(2)]
    first, second = ([planner.operation() for _ in range(1500)] for planner in planners)
    assert first == second
    assert {operation.kind for operation in first} == set(MIX)
