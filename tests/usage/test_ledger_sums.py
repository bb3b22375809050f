"""A report from the stored sums has exactly the figures of one from the intervals."""

from datetime import timedelta
from random import Random
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from gpu.controllers.periodic.usage_sums import sum_usage
from gpu.models import Actor, Channel, Hold, LedgerChange, Price, Project, SummedPeriod, UsageSum
from gpu.models.usage import costs
from gpu.models.usage.usage_filters import UsageFilter
from gpu.selectors.usage.reports import Grouping, report
from tests.support.data.builders import product_spec_of
from tests.support.data.ledger import at, held

NOW = at("2025-05-20T13:30")
ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Los_Angeles"]


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: NOW)


def from_intervals(*asked):
    with patch.object(UsageFilter, "sums", return_value=None):
        return report(*asked)


def hours():
    return sum(row.unit_hours for row in report(UsageFilter(), [Grouping.PROJECT]))


class RandomLedger:
    def __init__(self, cast, settings, seed):
        self.cast, self.settings, self.dice = cast, settings, Random(seed)
        self.products = [cast.product, cast.add_product(product_spec_of("cpu"))]
        self.projects = list(Project.objects.all())

    def moment(self):
        return NOW - timedelta(days=self.dice.uniform(0, 100))

    def add_interval(self):
        dice = self.dice
        held(
            self.cast,
            self.moment(),
            dice.choice([None, 0, dice.uniform(0, 9), dice.uniform(0, 900)]),
            who=dice.choice(["tenant", "teammate"]),
            product=dice.choice(self.products),
            project=dice.choice(self.projects),
            units=dice.randrange(1, 9),
            **{f"is_{f}": dice.random() < 0.3 for f in ("estimated", "sample", "preemptible")},
        )

    def change_interval(self):
        dice, hold = self.dice, self.dice.choice(Hold.objects.order_by("pk"))
        changes = [
            {"ended_at": None},
            {"ended_at": max(hold.started_at, self.moment())},
            {"started_at": min(hold.started_at, self.moment())},
            {"is_estimated": not hold.is_estimated},
            {"units": hold.units + 1},
        ]
        Hold.objects.filter(pk=hold.pk).update(**dice.choice(changes))

    def delete_interval(self):
        self.dice.choice(Hold.objects.order_by("pk")).delete()

    def add_price(self):
        dice, (product, _), (project, _) = self.dice, self.products, self.projects
        scopes = [(product, None), (product, project), (None, project)]
        Price.objects.create(
            **dict(zip(("product", "project"), dice.choice(scopes), strict=True)),
            amount=dice.choice([None, "0.3333", 7]),
            preemptible_amount=dice.choice([None, "0.01"]),
            starts_at=self.moment(),
        )

    def correct_price(self):
        price = self.dice.choice(Price.objects.order_by("pk"))
        Price.objects.filter(pk=price.pk).update(starts_at=self.moment(), amount=5)

    def change_zone(self):
        self.settings.ACCOUNTING_TIME_ZONE = ZoneInfo(self.dice.choice(ZONES))

    def question(self):
        dice = self.dice
        reader = self.cast.users[dice.choice(["operator", "tenant", "lead"])]
        which = UsageFilter.visible_to(actor := Actor(reader, Channel.API))
        assert set(which.holds()) == set(Hold.objects.visible_to(actor))
        narrower = [which.narrowed(product=self.products[0]), which.of_member("teammate")]
        period = dice.choice([[], [], sorted([self.moment(), self.moment()])])
        by = dice.sample(list(Grouping), dice.randrange(1, 4))
        return dice.choice([which, which, *narrower]), by, *period


@pytest.mark.parametrize("seed", range(2))
def test_reports_equal_the_intervals_whatever_changes_and_whenever_it_is_summed(
    cast, settings, seed
):
    ledger = RandomLedger(cast, settings, seed)
    Project.objects.filter(slug="lab").update(private=True)
    for step in [*[ledger.add_interval] * 30, *[ledger.add_price] * 3, ledger.change_zone]:
        step()
    steps = [ledger.add_interval, ledger.delete_interval, *[ledger.change_interval] * 8]
    steps += [ledger.add_price, ledger.correct_price, ledger.change_zone]
    for step in ledger.dice.sample(steps, len(steps)):
        sum_usage()
        for _ in range(2):
            asked = ledger.question()
            assert report(*asked) == from_intervals(*asked)
            step()


def test_only_today_is_read_from_the_intervals(cast):
    held(cast, "2025-03-31T00:00")
    sum_usage()
    assert (SummedPeriod.objects.count(), LedgerChange.objects.count()) == (3, 0)
    UsageSum.objects.update(unit_time=timedelta())
    assert hours() == 13.5


def test_sums_outlast_a_change_that_does_not_reach_them(cast):
    held(cast, "2025-03-31T00:00")
    sum_usage()
    summed = set(SummedPeriod.objects.all())
    Hold.objects.update(seen_at=NOW, is_watched=True)
    assert not LedgerChange.objects.exists()
    Hold.objects.update(ended_at=NOW)
    sum_usage()
    assert set(SummedPeriod.objects.up_to_date()) == summed


def test_a_report_is_right_if_its_sums_are_replaced_while_it_runs(cast, monkeypatch):
    hold, select = held(cast, "2025-03-10T00:00", hours=5), costs._select
    sum_usage()

    def after_a_correction(*arguments):
        Hold.objects.update(ended_at=hold.started_at + timedelta(hours=2))
        sum_usage()
        return select(*arguments)

    monkeypatch.setattr(costs, "_select", after_a_correction)
    assert hours() == 2
