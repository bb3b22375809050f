"""A service that sleeps between calls is only put to sleep by a booking or by maintenance."""

import pytest

from gpu.actions.serving.sleep import wake_service
from gpu.models import Grant, Project
from tests.support.data.bookings import book, decide, plan, wait
from tests.support.data.stops import HOUR, fate, report_running

SLEEPS = {"port": 8000, "sleep_after": 24 * HOUR}


@pytest.fixture(autouse=True)
def _two_gpus(cast, settings):
    settings.APPS_DOMAIN = "apps.example"
    cast.count(total=2, free=2)


@pytest.fixture
def called(tear_down):
    def call(service):
        tear_down(service)
        assert wake_service(service.pk) is None
        service.refresh_from_db()
        return service

    return call


def book_for_a_classmate(cast):
    Project.objects.update(private=True)
    decide(cast, book(cast, 2, who="teammate"), "confirm")


@pytest.mark.parametrize(
    ("take", "waits_as"),
    [(plan, "waiting_for_maintenance"), (book_for_a_classmate, "reserved_for_booking")],
)
def test_a_call_starts_it_again_once_its_gpu_is_back(cast, clock, called, take, waits_as):
    take(cast)
    service = report_running(cast.launch(**SLEEPS), clock.now())
    wait(cast, clock, hours=1)
    assert fate(service) == ("stopped", "sleeping")
    assert len(cast.told("tenant", "stopping")) == 1
    assert called(service).reason == waits_as
    wait(cast, clock, hours=1)
    assert cast.states() == {service.name: "pending"}


def test_it_uses_a_spare_booking_and_wakes_within_the_quota_afterwards(cast, clock, called):
    Grant.objects.update(starts_at=clock.after(minutes=30))
    booking = book(cast, 1, 0, 1)
    service = report_running(cast.launch(**SLEEPS), clock.now())
    assert service.definition.booking == booking.pk
    wait(cast, clock, hours=1)
    assert fate(service) == ("stopped", "sleeping")
    assert (called(service).state, service.definition.booking) == ("pending", None)


def test_it_goes_back_to_sleep_if_the_booking_that_it_woke_into_is_cancelled(cast):
    booking = book(cast, 1, 1, 2)
    service = cast.launch(booking=booking.pk, **SLEEPS)
    service.events.create(state="stopped", reason="sleeping")
    decide(cast, booking, "cancel")
    service.refresh_from_db()
    assert (service.state, service.reason) == ("stopped", "sleeping")
