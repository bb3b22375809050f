"""What only the real web server can show."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from django.conf import settings


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused(lab, chunked):
    body = b" " * 600_000
    content = iter([body]) if chunked else body
    response = lab.api.post(
        "workloads/", content=content, headers={"Content-Type": "application/json"}
    )
    assert (response.status_code, response.json()["code"]) == (413, "too_large")


@pytest.mark.slow
def test_more_streams_than_database_connections_all_hear_of_a_change(lab, demo):
    with httpx.Client(base_url=demo["url"], timeout=30) as browser, ExitStack() as stack:
        form = {"login": "tenant", "password": demo["users"]["tenant"]["password"]}
        form["csrfmiddlewaretoken"] = browser.get("/accounts/login/").cookies["csrftoken"]
        browser.post("/accounts/login/", data=form)
        streams = [
            stack.enter_context(browser.stream("GET", f"/projects/{lab.slug}/stream/")).iter_text()
            for _ in range(settings.DATABASE_POOL_SIZE + 5)
        ]
        assert all("data: changed" in next(stream) for stream in streams)

        lab.launch()
        assert all("data: changed" in next(stream) for stream in streams)


@pytest.mark.slow
def test_more_waiting_requests_than_threads_all_hear_of_a_change(lab):
    workload, count = lab.launch(), 2 * settings.DATABASE_POOL_SIZE
    lab.act(workload, "stop")
    version = lab.until(workload, "stopped")["version"]
    with ThreadPoolExecutor(count) as threads:
        query = {"wait": 25, "version": version}
        answers = [threads.submit(lab.get, workload, **query) for _ in range(count)]
        assert lab.get(workload, wait=1)["version"] == version
        assert not any(answer.done() for answer in answers)
        lab.act(workload, "release")
        assert {answer.result()["state"] for answer in answers} <= {"releasing", "released"}
