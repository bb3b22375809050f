"""Times are in hours from now, on two nodes of four GPUs."""

from datetime import UTC, datetime, timedelta

import pytest

from gpu.rules.scheduling.calendar_plans import (
    bookings_broken_by,
    could_land_in_maintenance,
    fit_in,
    replan,
)
from gpu.rules.scheduling.calendars import BookedPeriod, Calendar, MaintenancePeriod, Occupant
from gpu.rules.states import Reason
from tests.bench.week.bookings import BookingReplay
from tests.bench.week.tables import OVERBOOKED
from tests.bench.week.trace import TUNING_SEEDS, mixed_trace

NOW, HOUR = datetime(2027, 1, 4, tzinfo=UTC), timedelta(hours=1)
BOOKED, WAITS = Reason.RESERVED_FOR_BOOKING, Reason.WAITING_FOR_MAINTENANCE


def at(hours):
    return None if hours is None else NOW + hours * HOUR


def booked(count, start, end, number=1):
    return BookedPeriod(number, count, at(start), at(end))


def window(start, end, *nodes):
    return MaintenancePeriod(at(start), at(end), "A new driver", frozenset(nodes))


def work(gpus=1, ends=None, told=None, on=None, **fields):
    stops, nodes = {BOOKED: at(told)} if told else {}, {on: gpus} if on else {}
    return Occupant(object(), gpus, 1, at(ends), stops=stops, nodes=nodes, **fields)


def job(gpus=1, ends=1, **fields):
    return work(gpus, ends, is_job=True, **fields)


def calendar(*entries, totals=(("a", 4), ("b", 4)), **fields):
    kinds = (BookedPeriod, MaintenancePeriod, Occupant)
    lists = ([each for each in entries if isinstance(each, kind)] for kind in kinds)
    return Calendar(NOW, dict(totals), *lists, **fields)


#: What is on the calendar, and when 6 GPUs could be booked for 2 hours, from hour 1 on.
NEXT = {
    "an empty cluster": ([], 1),
    "work that ends in time": ([work(4, ends=1)], 1),
    "work that does not": ([work(4, ends=1.5)], 1.5),
    "work with no end": ([work(3)], None),
    "work that was told": ([work(3, told=1)], 1),
    "preemptible work": ([work(4, preemptible=True)], 1),
    "a long grace period": ([work(4, ends=1, grace_period=1830)], 1.5),
    "work that is stuck": ([work(4, ends=0, on="a", is_stuck=True, preemptible=True)], None),
    "work that is stuck in a booking": ([booked(4, 0, 2), work(4, booking=1, is_stuck=True)], None),
    "work on a lost node": ([work(4, on="gone")], 1),
    "a booking that ends as it starts": ([booked(8, 0, 1), work(4, booking=1)], 1),
    "a gap that is too short": ([booked(4, 0, 2), booked(4, 3, 5, 2)], 5),
    "maintenance": ([window(2, 4)], 4),
    "maintenance of a node": ([window(0, 4, "a"), window(0, 2, "a")], 4),
}


@pytest.mark.parametrize(("entries", "hour"), NEXT.values(), ids=NEXT)
def test_the_next_time_that_would_work(entries, hour):
    assert calendar(*entries).next_available(6, at(1), 2 * HOUR) == at(hour)


#: The calendar, a launch, and its stops or else why and until when it waits.
FITS = {
    "room beside a booking": ([booked(4, 1, 2)], work(4), {}),
    "no room beside it": ([booked(4, 1, 2), work(1)], work(4), {BOOKED: 1}),
    "the first booking that lacks room": (
        [booked(1, 1, 2), booked(8, 3, 4, 2)],
        work(),
        {BOOKED: 3},
    ),
    "a long grace period": ([booked(8, 1, 2)], work(grace_period=1830), {BOOKED: 0.5}),
    "a job that ends in time has a backstop": ([booked(8, 2, 3)], job(), {BOOKED: 2}),
    "a job that might not": ([booked(8, 2, 3)], job(ends=2.5), (BOOKED, 3)),
    "a booking under way": ([booked(8, 0, 3)], work(), (BOOKED, 3)),
    "preemptible work": ([booked(8, 0, 3)], job(ends=9, preemptible=True), {}),
    "before its own booking": ([booked(8, 1, 3)], work(booking=1), (Reason.WAITING_FOR_BOOKING, 1)),
    "an unconfirmed booking": ([], work(booking=1), (Reason.WAITING_FOR_BOOKING, None)),
    "in its own booking": ([booked(8, 0, 3)], job(ends=9, booking=1), {Reason.BOOKING_ENDED: 3}),
    "booked GPUs that are on two machines": (
        [booked(4, 0, 3), work(2, on="a"), work(2, on="b")],
        work(4, booking=1),
        (Reason.WAITING_FOR_BOOKING, None),
    ),
    "booked GPUs that will be on one": (
        [booked(4, 1, 3), work(2, on="a"), work(2, told=1, on="b")],
        work(4, booking=1),
        (Reason.WAITING_FOR_BOOKING, 1),
    ),
    "a service before maintenance": ([window(1, 2)], work(), {Reason.MAINTENANCE: 1}),
    "a short job before it": ([window(1, 2)], job(), {}),
    "a long job before it": ([window(1, 2), window(3, 4)], job(ends=1.5), (WAITS, 4)),
    "during it": ([window(0, 2)], work(preemptible=True), (WAITS, 2)),
    "the other node is free": ([window(1, 2, "a")], job(4, ends=3), {}),
    "the other node is busy": ([window(1, 2, "a"), work(on="b")], job(4, ends=3), (WAITS, 2)),
    "a notebook just before it": ([window(0.2, 2, "a"), work(4, on="b")], work(), (WAITS, 2)),
    "one with time enough": ([window(0.3, 2, "a"), work(4, on="b")], work(), {}),
    "one whose lease ends first": ([window(0.2, 2, "a"), work(4, on="b")], work(ends=0.1), {}),
}


@pytest.mark.parametrize(("entries", "launch", "expected"), FITS.values(), ids=FITS)
def test_a_launch_starts_with_its_stops_or_waits(entries, launch, expected):
    fit = fit_in(calendar(*entries), launch)
    if isinstance(expected, dict):
        assert (fit.delay, fit.stops) == (None, {why: at(hour) for why, hour in expected.items()})
    else:
        assert (fit.delay.reason, fit.delay.until) == (expected[0], at(expected[1]))


def test_a_job_keeps_off_a_node_with_maintenance_or_waits_if_it_cannot():
    assert fit_in(calendar(window(1, 2, "a")), job(ends=3)).avoid_nodes == ["a"]
    assert fit_in(calendar(window(1, 2, "a"), can_avoid_nodes=False), job(ends=3)).delay


def test_a_notebook_keeps_off_a_node_whose_maintenance_is_about_to_begin():
    assert fit_in(calendar(window(0.2, 2, "a")), work()).avoid_nodes == ["a"]


@pytest.mark.parametrize(
    ("start", "admitted", "expected"),
    [
        (1, job(ends=3), True),
        (1, job(ends=1), False),
        (1, job(ends=3, avoids=frozenset("a")), False),
        (1, job(ends=3, on="b"), False),
        (1, work(), False),
        (0.2, work(), True),
        (0.2, work(preemptible=True), False),
        (0, work(), True),
    ],
)
def test_a_run_with_no_node_could_land_in_maintenance(start, admitted, expected):
    assert could_land_in_maintenance(calendar(window(start, 2, "a")), admitted) == expected


@pytest.mark.parametrize(("node", "count", "missing"), [("b", 8, 0), ("other", 8, 4), ("b", 9, 1)])
def test_only_a_node_that_maintenance_keeps_away_is_expected_back(node, count, missing):
    booking = booked(count, 3, 4)
    now = calendar(booking, window(0, 2, node), totals={"a": 4})
    assert now.expected_for(booking, {"a", "other"}).missing_from(booking) == missing


def stops_after_replan(*entries, **fields):
    return [dict(each.stops) for each in replan(calendar(*entries, **fields)).occupants]


def test_room_that_comes_free_spares_the_oldest_workload():
    both = [work(2, told=1), work(2, told=1)]
    assert stops_after_replan(booked(6, 1, 2), *both) == [{}, {BOOKED: at(1)}]
    assert stops_after_replan(booked(8, 3, 4), *both) == [{BOOKED: at(3)}] * 2


def test_lost_hardware_stops_nobody_who_was_not_told():
    entries, booking = [work(2, on="a"), work(1, told=5, on="a")], booked(4, 1, 2)
    assert stops_after_replan(booking, *entries, totals={"a": 4}) == [{}, {}]
    assert calendar(booking, *entries, totals={"a": 4}).missing_from(booking) == 3


def test_maintenance_of_a_node_stops_only_what_runs_there():
    planned = stops_after_replan(window(1, 2, "a"), work(on="a"), work(on="b"), job(on="a"))
    assert planned == [{Reason.MAINTENANCE: at(1)}, {}, {}]


@pytest.mark.parametrize(("node", "is_broken"), [("a", False), ("b", True)])
def test_maintenance_breaks_a_booking_only_if_too_little_is_left(node, is_broken):
    planned = calendar(booked(4, 1, 3), work(2, on="a"))
    assert bool(bookings_broken_by(planned, window(2, 4, node))) == is_broken


@pytest.mark.slow
def test_in_three_simulated_days_every_booking_has_its_gpus_within_a_minute():
    seed = TUNING_SEEDS[0]
    tally = BookingReplay(mixed_trace(seed), OVERBOOKED, seed=seed, days=3).run()
    assert (max(tally.lateness) <= 1, len(tally.lateness) >= 2, tally.untold) == (True, True, 0)
