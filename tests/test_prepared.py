"""A prepared query answers as the queryset that it was made from would."""

from datetime import timedelta

import pytest
from django.db.transaction import TransactionManagementError
from django.utils import timezone

from gpu.models import Project, Workload
from gpu.models.prepared import prepared


def named(name, before, owner):
    workloads = Workload.objects.in_full().with_flags().filter(name=name)
    workloads = workloads.filter(created_at__lt=before - timedelta(minutes=1))
    return workloads if owner is None else workloads.filter(owner=owner)


def test_each_call_has_its_own_values_and_the_sql_is_built_once_for_a_shape(cast):
    first, second = cast.launch(name="first"), cast.launch(name="second")
    builds = []
    query = prepared(lambda *values: builds.append(values) or named(*values))
    now = timezone.now()
    later = now + timedelta(hours=1)

    assert query("first", later, None) == [first]
    assert query("second", later, None) == [second]
    assert query("second", now, None) == []
    assert query("second", later, second.owner_id) == [second]
    assert query("second", later, second.owner_id + 1) == []
    assert len(builds) == 2


def test_rows_come_with_their_relations_and_annotations(cast, django_assert_num_queries):
    launched = cast.launch(name="first")
    expected = launched.spec, launched.project.slug
    with django_assert_num_queries(1):
        (row,) = prepared(named)("first", timezone.now() + timedelta(hours=1), None)
        assert (row.run.spec, row.project.slug) == expected
        assert row.is_flagged is False


@pytest.mark.parametrize("name", ["%s", "' OR true --", "%(name)s"])
def test_a_value_stays_a_value(cast, name):
    cast.launch(name="first")
    assert prepared(named)(name, timezone.now() + timedelta(hours=1), None) == []


def test_a_row_lock_still_needs_a_transaction(cast, monkeypatch):
    lock = prepared(lambda: Project.objects.select_for_update())
    assert lock()
    monkeypatch.setattr("django.db.connection.get_autocommit", lambda: True)
    with pytest.raises(TransactionManagementError):
        lock()
