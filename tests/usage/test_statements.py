import csv
import io
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

from gpu.actions.projects.projects import delete_project
from gpu.api.usage.statements import StatementLineSerializer
from gpu.controllers.periodic.statements import close_months
from gpu.models import (
    Actor,
    AuditEvent,
    ClusterStatus,
    Department,
    Hold,
    Price,
    Product,
    Project,
    Restore,
    Statement,
    User,
    Workload,
)
from gpu.rules.refusals import InvalidState
from gpu.rules.usage.money import apportion
from gpu.rules.usage.periods import month_of
from tests.support.data.departments import add_departments
from tests.support.data.ledger import held


@pytest.fixture
def month(cast, clock, settings):
    """The next month, with the clock at the start of its tenth day and a price of 2."""
    zone = settings.ACCOUNTING_TIME_ZONE = ZoneInfo("Asia/Tokyo")
    following = month_of(month_of(clock.now(), zone).end, zone)
    Price.objects.create(product=cast.product, amount=2, starts_at=clock.now())
    add_departments(cast)
    clock.skip(days=9, seconds=(following.start - clock.now()).total_seconds())
    return following


def end(clock, month, hours=1):
    clock.skip(hours=hours, seconds=(month.end - clock.now()).total_seconds())
    close_months()


def get(cast, month, who="lead", of="projects/lab/", query=""):
    response = cast.api(who).get(f"/api/v1/{of}statements/{month.first:%Y-%m}/{query}")
    assert response.status_code == 200, response.text
    return response if query else response.json()


@pytest.mark.parametrize(
    ("costs", "rounded"),
    [
        ([], []),
        (["1.005"], ["1.01"]),
        (["0.004"] * 5, ["0.01", "0.01", "0", "0", "0"]),
        (["0.006"] * 3, ["0.01", "0.01", "0"]),
        (["0", "1/3", "2/3", "7"], ["0", "0.33", "0.67", "7"]),
    ],
)
def test_rounded_lines_add_up_to_the_exact_total_rounded_once(costs, rounded):
    assert apportion([*map(Fraction, costs)]) == [*map(Decimal, rounded)]


def test_a_statement_has_a_line_for_each_workload_and_price(cast, month):
    hour = timedelta(hours=1)
    Price.objects.create(
        product=cast.product, amount="0.1", preemptible_amount="0.01", starts_at=month.start + hour
    )
    held(cast, month.start - hour, hours=5, units=2)
    held(cast, month.start + hour, hours=1 / 3, who="teammate", is_preemptible=True)
    held(cast, month.start, hours=9, project=Project.objects.get(slug="rival"), who="outsider")

    found = get(cast, month)
    columns = ("member", "unit_hours", "price", "cost", "preemptible")
    assert [[line[name] for name in columns] for line in found["lines"]] == [
        ["teammate", 0.333333, "0.0100", "0.00", True],
        ["tenant", 2, "2.0000", "4.00", False],
        ["tenant", 6, "0.1000", "0.60", False],
    ]
    assert list(found["lines"][0]) == list(StatementLineSerializer().fields)
    assert (found["total"], found["closed"], found["closed_at"]) == ("4.60", False, None)
    assert get(cast, month, "manager", "departments/science/")["total"] == "4.60"
    everyone = get(cast, month, "operator", "")
    assert [each["total"] for each in everyone["projects"]] == ["4.60", "2.80"]
    assert everyone["total"] == "7.40"


def test_a_closed_month_never_changes(cast, clock, month, settings):
    operator = cast.api("operator")
    operator.patch("/api/v1/projects/lab/", {"cost_centre": "4711"})
    hold = held(cast, month.start, hours=10)
    end(clock, month, hours=0.9)
    assert not get(cast, month)["closed"]
    end(clock, month)

    def read():
        payers = [("lead", "projects/lab/"), ("manager", "departments/science/"), ("operator", "")]
        payers += [("outsider", "projects/rival/"), ("other-manager", "departments/arts/")]
        return [
            (get(cast, month, *payer), get(cast, month, *payer, "?format=csv").content)
            for payer in payers
        ]

    before = read()
    assert all(found["closed"] for found, _ in before)
    assert [found["total"] for found, _ in before] == ["20.00"] * 3 + ["0.00"] * 2
    assert before[0][0]["cost_centre"] == "4711"

    operator.patch(f"/api/v1/prices/{Price.objects.get().pk}/", {"amount": "9"})
    Price.objects.create(project=cast.project, amount=0, starts_at=month.start)
    moved = {"name": "New", "cost_centre": "0815", "department": "arts"}
    assert operator.patch("/api/v1/projects/lab/", moved).status_code == 200
    Project.objects.filter(slug="rival").update(cost_centre="late")
    Department.objects.update(name="Renamed")
    Product.objects.update(name="Renamed", slug="renamed")
    Workload.objects.update(name="renamed")
    User.objects.filter(username="tenant").update(username="renamed")
    Hold.objects.filter(pk=hold.pk).update(ended_at=hold.started_at + timedelta(hours=1))
    held(cast, month.start, hours=3, project=Project.objects.get(slug="rival"), who="outsider")
    settings.CURRENCY, settings.ACCOUNTING_TIME_ZONE = "EUR", ZoneInfo("UTC")
    clock.skip(days=40)
    close_months()

    assert read() == before
    page = cast.browser("lead").get(f"/projects/lab/statements/{month.first:%Y-%m}/").text
    assert all(words in page for words in ["20.00 USD", "4711", "Lab, in Science", "Closed"])


def test_nothing_that_has_been_charged_can_be_deleted(cast, clock, month):
    held(cast, month.start, hours=10)
    end(clock, month)
    Project.objects.update(department=None)
    payers = ["departments/science", "departments/arts"]
    answers = [cast.api("operator").delete(f"/api/v1/{payer}/") for payer in payers]
    assert [each.status_code for each in answers] == [409, 204]
    with pytest.raises(InvalidState, match="cannot be deleted"):
        delete_project(actor=Actor.system(), project=cast.project)
    assert get(cast, month, "manager", "departments/science/")["total"] == "20.00"


def test_a_change_of_time_zone_neither_skips_nor_repeats_an_hour(cast, clock, month, settings):
    held(cast, month.end - timedelta(hours=20), hours=40)
    end(clock, month)
    zone = settings.ACCOUNTING_TIME_ZONE = ZoneInfo("UTC")
    clock.skip(days=2)
    following = month_of(clock.now(), zone)
    assert [get(cast, each)["total"] for each in (month, following)] == ["40.00", "40.00"]


def test_a_month_stays_open_while_nobody_knows_whether_a_pod_outlived_it(cast, clock, month):
    hold = held(cast, month.end - timedelta(hours=10), is_watched=True)
    clock.skip(hours=5, seconds=(month.end - clock.now()).total_seconds())
    ClusterStatus.objects.update(observed_at=hold.started_at)
    close_months()
    assert not get(cast, month, "manager", "departments/science/")["closed"]
    assert get(cast, month, "outsider", "projects/rival/")["closed"]
    assert "Closing" in cast.browser().get(f"/projects/lab/statements/{month.first:%Y-%m}/").text

    Project.objects.update(department=Department.objects.get(slug="arts"))
    Hold.objects.update(ended_at=hold.started_at + timedelta(hours=1), is_estimated=True)
    close_months()
    found = get(cast, month, "manager", "departments/science/")
    assert (found["closed"], found["total"], found["lines"][0]["estimated"]) == (True, "2.00", True)


def test_a_heartbeat_after_the_months_end_does_not_show_that_a_pod_outlived_it(cast, clock, month):
    held(cast, month.end - timedelta(hours=10), is_watched=True)
    clock.skip(hours=5, seconds=(month.end - clock.now()).total_seconds())
    ClusterStatus.objects.update(pods_seen_at=month.end - timedelta(seconds=30))
    close_months()
    assert not get(cast, month)["closed"]


def test_a_running_workload_is_charged_up_to_the_months_end(cast, clock, month):
    held(cast, month.end - timedelta(hours=10), is_watched=True)
    end(clock, month, hours=30)
    assert (get(cast, month)["closed"], get(cast, month)["total"]) == (True, "20.00")


def test_nothing_closes_until_a_restore_is_accepted(cast, clock, month):
    Restore.objects.create(evidence="Another database.")
    end(clock, month)
    assert not Statement.objects.exists()


def test_admins_and_managers_are_told_once_and_only_of_the_last_month(cast, clock, month):
    held(cast, month.start - timedelta(hours=1), hours=3)
    Price.objects.update(starts_at=month.start - timedelta(days=1))
    end(clock, month)
    close_months()
    assert cast.told("lead", "statement") == [f"Lab used 4.00 USD in {month.first:%B %Y}"]
    assert cast.told("manager", "statement") == [f"Science used 4.00 USD in {month.first:%B %Y}"]
    assert cast.told("tenant") == cast.told("outsider") == cast.told("other-manager") == []
    closings = AuditEvent.objects.filter(action="statement.close").order_by("pk")
    assert [event.data["total"] for event in closings] == ["2.00", "4.00"]


def test_a_cost_centre_stays_text_in_the_csv_and_on_the_pages(cast, month):
    typed = '=HYPERLINK("x"),<b>'
    cast.api("operator").patch("/api/v1/projects/lab/", {"cost_centre": typed})
    held(cast, month.start, hours=1.5)
    download = cast.browser().get("/projects/lab/statements/?format=csv", follow=True)
    (row,) = csv.DictReader(io.StringIO(download.content.decode("utf-8-sig")))
    assert (row["cost_centre"], row["cost"], row["closed"]) == (f"'{typed}", "3.00", "False")
    assert f"statement-lab-{month.first:%Y-%m}-open.csv" in download["Content-Disposition"]
    for who, owner in (("tenant", "projects/lab"), ("manager", "departments/science")):
        assert "&quot;x&quot;),&lt;b&gt;" in cast.browser(who).get(f"/{owner}/statements/").text


@pytest.mark.parametrize(
    ("text", "api", "page"),
    [("2027-13", 400, 404), ("0001-01", 400, 404), ("2999-12", 404, 404), ("2000-01", 200, 200)],
)
def test_a_month_that_is_malformed_or_has_not_begun_is_refused(cast, text, api, page):
    response = cast.api().get(f"/api/v1/projects/lab/statements/{text}/")
    assert response.status_code == api
    assert cast.browser().get(f"/projects/lab/statements/{text}/").status_code == page
    assert api != 200 or (response.json()["closed"], response.json()["lines"]) == (True, [])


def test_a_workloads_page_and_the_command_line_show_its_cost(cast, month, command):
    hold = held(cast, month.start, hours=1.5, units=2)
    held(cast, month.start, hours=1, who="teammate")
    workload = hold.run.workload
    Workload.objects.filter(pk=workload.pk).update(run=hold.run)
    assert "6.00 USD" in cast.browser().get(workload.get_absolute_url()).text
    assert command("usage", "--workload", workload.pk, "--json").json()[0]["cost"] == "6.0000"

    text = f"{month.first:%Y-%m}"
    shown = command("statement", text, "--by", "member")
    assert shown.rows() == ["MEMBER UNIT_HOURS COST", "teammate 1.00 2.00", "tenant 3.00 6.00"]
    assert shown.err == f"{text}: 8.00 USD in all. It is still open.\n"
    sheet = command("statement", text, "--department", "science", "--csv", who="manager")
    assert len(sheet.rows()) == 3
    assert "as in 2027-03" in command("statement", "../..", status=125).err


@pytest.mark.parametrize("is_closed", [False, True])
def test_in_a_private_project_a_member_sees_only_their_own_part(cast, clock, month, is_closed):
    Project.objects.update(private=True)
    held(cast, month.start, hours=1)
    theirs = held(cast, month.start, hours=100, units=5, who="teammate").run.workload_id
    if is_closed:
        end(clock, month)
    totals = {
        who: get(cast, month, who)["total"] for who in ("tenant", "viewer", "lead", "manager")
    }
    assert totals == {"tenant": "2.00", "viewer": "0.00", "lead": "1002.00", "manager": "1002.00"}
    for text in (
        get(cast, month, "tenant", query="?format=csv").text,
        cast.browser().get(f"/projects/lab/statements/{month.first:%Y-%m}/").text,
    ):
        assert "tenant" in text
        assert [each for each in ("teammate", str(theirs), "1,002", "500.") if each in text] == []
    assert cast.api().get(f"/api/v1/usage/?workload={theirs}").json()["results"] == []
