"""How `Workload.wait` asks a portal that can wait for a change, and one that cannot."""

import pytest

from gpu_portal import PortalError, Workload
from gpu_portal.api import Api
from gpu_portal.credentials import SavedLogin


def shown(state, version=None):
    data = {"id": "1", "name": "job", "state": state, "reason": "", "stale": False}
    return data | {"finished": state == "succeeded"} | ({"version": version} if version else {})


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr("gpu_portal.workloads.time.sleep", slept.append)
    return slept


def queries_of_a_wait(known, *answers):
    api, queries, left = Api(SavedLogin("http://127.0.0.1", "token")), [], list(answers)

    def get(route, **query):
        queries.append(query)
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return answer

    api.get = get
    assert Workload(api, known).wait().succeeded
    return queries


def test_each_request_names_the_version_before_it(pauses):
    states = shown("pending", "a"), shown("running", "b"), shown("succeeded", "c")
    assert queries_of_a_wait(*states) == [{"wait": "20.000", "version": each} for each in "ab"]
    assert not pauses


def test_one_that_seems_to_have_ended_is_read_at_once():
    assert queries_of_a_wait(shown("succeeded", "a"), shown("succeeded", "a")) == [{}]


@pytest.mark.parametrize("version", ["a", None])
def test_a_portal_that_answers_at_once_is_polled_with_pauses(pauses, version):
    queries = queries_of_a_wait(*[shown("running", version)] * 3, shown("succeeded"))
    assert [bool(query) for query in queries] == [bool(version)] * 3
    assert len(pauses) == 2


def test_an_older_replica_is_asked_again_without_the_parameter():
    refusal = PortalError("No.", errors={"wait": ["There is no such parameter."]})
    assert queries_of_a_wait(shown("running", "a"), refusal, shown("succeeded"))[1] == {}
