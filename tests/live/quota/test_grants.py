from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.lab import ok


@pytest.mark.slow
def test_of_operators_who_decide_at_once_one_makes_the_grant(new_lab):
    lab = new_lab(grant=0)
    queued = lab.launch(queue=True)
    body = {"project": lab.slug, "product": lab.product, "count": 1, "reason": "A deadline"}
    asked = ok(lab.api.post("grant-requests/", json=body | {"workload": queued["id"]}), 201)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lab.operator.post, [f"grant-requests/{asked['id']}/approve/"] * 8)
        assert sorted(answer.status_code for answer in answers) == [200] + [409] * 7
    lab.until(queued, "running")
    assert lab.line()["limit"] == 1


@pytest.mark.slow
def test_a_grant_starts_and_ends_by_itself_and_leaves_the_work_stopped_with_its_volume(new_lab):
    lab = new_lab(grant=1)
    ok(lab.operator.patch(f"projects/{lab.slug}/", json={"grant_grace": 2}))
    lab.volume(size="1Gi")
    old = lab.run("old")
    new = lab.launch("new", queue=True, volumes=[{"name": "data"}], grace_period=45)
    start = datetime.now(UTC) + timedelta(seconds=3)
    end = start + timedelta(seconds=10)
    lab.grant(1, starts_at=start.isoformat(), ends_at=end.isoformat())

    lab.until(new, "running")
    seconds = {pod["spec"]["terminationGracePeriodSeconds"] for pod in lab.objects("pods")}
    lab.until(new, "stopped", "grant_ended", timeout=60)
    events = ok(lab.api.get(f"workloads/{new['id']}/events/"))["results"]
    began = {event["state"]: datetime.fromisoformat(event["at"]) for event in reversed(events)}
    assert start <= began["pending"] < end + timedelta(seconds=2) <= began["releasing"]
    assert (seconds, lab.get(old)["state"], lab.volume()["state"]) == ({30, 45}, "running", "ready")
