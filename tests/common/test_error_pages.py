import pytest
from django.db import OperationalError, connection


@pytest.mark.parametrize(
    ("error", "status", "heading"),
    [
        (OperationalError, 503, "The portal is unavailable"),
        (ZeroDivisionError, 500, "Something went wrong"),
    ],
)
def test_a_page_tells_an_outage_of_the_database_from_a_fault(cast, error, status, heading):
    def fail(*_):
        raise error

    browser = cast.browser()
    browser.raise_request_exception = False
    with connection.execute_wrapper(fail):
        response = browser.get(cast.project.get_absolute_url())
    assert response.status_code == status
    assert f"<h1>{heading}</h1>" in response.text
