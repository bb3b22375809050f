"""Every form, the admin's too, is safe to submit twice and overwrites no concurrent change."""

from contextlib import contextmanager

import pytest
from django.db import transaction
from django.urls import reverse

from gpu.admin import site
from gpu.models import ApiToken, AuditEvent, Grant, Membership, Mute, Product, Webhook
from tests.support.data.builders import IMAGE
from tests.support.web.admin import change_url
from tests.support.web.html_forms import form_with, forms_in
from tests.support.web.routes import PAGES

#: For the fields that a page leaves empty.
TYPED = {
    **dict.fromkeys(["name", "value", "group", "reason", "ask-reason", "note"], "new"),
    "image": IMAGE,
    "size": "20Gi",
    "user": "outsider",
    "count": "1",
    "url": "https://hooks.invalid/new",
}


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def editable_pages(browser):
    """The page of one row of each kind that can be changed in the admin."""
    for model in site._registry:
        if row := model.objects.first():
            page = browser.get(change_url(row))
            if page.context.get("has_change_permission") and "adminform" in page.context:
                yield row, page


@pytest.mark.slow
def test_no_form_does_anything_a_second_time(cast, ids):
    browser, changed = cast.browser("root"), set()
    urls = [route[4:].format(**ids) for route in PAGES if route.startswith("GET")]
    urls = [url for url in urls if not url.endswith("/stream/")]
    urls += [change_url(row) for model in site._registry if (row := model.objects.first())]

    def press_each_button(page, depth):
        for form in forms_in(page):
            if form.action == reverse("account_logout"):
                continue
            typed = {k: v for k, v in TYPED.items() if form.values.get(k) == ""}
            for button in form.buttons:
                with undone():
                    before = AuditEvent.objects.count()
                    answer = form.submit(button, **typed)
                    if (once := AuditEvent.objects.count()) > before:
                        changed.add(AuditEvent.objects.first().action)
                        assert form.submit(button, **typed).status_code == 302, (form.url, button)
                        assert AuditEvent.objects.count() == once, (form.url, button)
                    elif depth and answer.status_code == 200 and "confirm" in answer.text.lower():
                        press_each_button(answer, depth - 1)

    for url in urls:
        if (page := browser.get(url)).status_code == 200 and not page.streaming:
            press_each_button(page, 1)
    assert changed >= {
        *("apitoken.create", "webhook.create", "webhook.change", "webhook.delete"),
        *("workload.launch", "workload.release", "grant.revoke", "grantrequest.approve"),
    }


def test_a_double_click_on_confirm_makes_one_grant(cast):
    form = form_with(cast.browser("operator").get("/admin/gpu/grant/add/"), "count")
    preview = form.submit(project=cast.project.pk, product=cast.product.pk, count=1)
    confirmation = form_with(preview, "_agreed")
    assert confirmation.submit().url == confirmation.submit().url
    assert Grant.objects.filter(count=1).count() == 1


def test_a_reload_makes_no_second_token_and_a_new_form_does(cast):
    browser = cast.browser()
    form = form_with(browser.get("/tokens/"), "days")
    made = form.submit(name="ci")
    assert "sent already" in browser.get(form.submit(name="ci").url).text
    assert ApiToken.objects.count() == 1
    form_with(made, "days").submit(name="ci")
    assert ApiToken.objects.count() == 2


def test_a_form_that_was_refused_can_be_sent_again(cast):
    form = form_with(cast.browser().get(f"/projects/lab/catalog/{cast.product}/"), "name")
    Grant.objects.update(count=1), cast.launch("first", "teammate")
    assert form.submit(name="mine", image=IMAGE, command="train").status_code == 200
    Grant.objects.update(count=2)
    assert form.submit(name="mine", image=IMAGE, command="train").url.startswith("/workloads/")


@pytest.mark.parametrize("act", ["replace", "delete"])
def test_a_webhooks_secret_and_the_webhook_go_only_after_a_confirmation(cast, ids, act):
    stored = list(Webhook.objects.values())
    form = form_with(cast.browser("lead").get(f"/projects/lab/webhooks/{ids['webhook']}/"), act)
    question = form_with(form.submit(form.button(name=act)), "confirmed")
    assert list(Webhook.objects.values()) == stored
    question.submit(question.button(name=act))
    assert list(Webhook.objects.values()) != stored


def test_saving_a_product_does_not_end_a_pause_that_began_meanwhile(cast):
    form = form_with(cast.browser("operator").get(change_url(cast.product)), "_seen")
    Product.objects.update(pause_message="New drivers.")
    for _ in range(2):
        refused = form.submit(name="Renamed")
        assert "since you opened the page: pause message" in refused.text
        form = form_with(refused, "_seen")
    assert Product.objects.get().pause_message == "New drivers."


@pytest.mark.slow
def test_every_admin_form_is_refused_once_any_of_its_values_has_changed(cast, ids):
    kinds = set()
    for row, page in editable_pages(cast.browser("root")):
        form = form_with(page, "_seen")
        with undone():
            assert "since you opened" not in form.submit().text, row
        first, *rest = form.values["_seen"].split()
        assert "since you opened" in form.submit(_seen=" ".join([f"{first}0", *rest])).text, row
        kinds.add(row._meta.model_name)
    assert kinds >= {"project", "product", "cluster", "grant", "user", "budget", "price", "webhook"}


def test_a_projects_form_is_refused_once_an_inline_row_has_changed(cast):
    form = form_with(cast.browser("operator").get(change_url(cast.project)), "_seen")
    Grant.objects.update(count=5)
    assert "since you opened the page: grants" in form.submit().text
    assert Grant.objects.get().count == 5


def test_a_project_admins_forms_overwrite_no_concurrent_change(cast, ids):
    browser, viewer = cast.browser("lead"), Membership.objects.filter(user__username="viewer")
    pages = ["/projects/lab/members/viewer/", f"/projects/lab/webhooks/{ids['webhook']}/"]
    forms = [form_with(browser.get(url), "_seen") for url in [*pages, "/notifications/settings/"]]
    viewer.update(role="member")
    Webhook.objects.update(is_active=False)
    Mute.objects.create(user=cast.users["lead"], topic="budget", channel="mail")
    for form in forms:
        form.submit(save="")
    assert (viewer.get().role, Webhook.objects.get().is_active) == ("member", False)
    assert Mute.objects.exists()
