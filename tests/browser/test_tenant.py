"""A tenant's day, in Chromium."""

import re
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from tests.browser.axe import assert_accessible
from tests.support.data.builders import SLICE, SSH_KEY


def launch_form(page, lab):
    page.goto(f"/projects/{lab.slug}/catalog/{lab.product}/")
    page.get_by_label("Name", exact=True).fill("demo")


def test_from_signing_in_to_seeing_the_quota_line_return(new_lab, sign_in):
    lab = new_lab(SLICE.slug, grant=1)
    lab.by_hand()
    page = sign_in("tenant")
    page.get_by_role("link", name="Projects").click()
    assert_accessible(page)
    page.goto(f"/projects/{lab.slug}/")
    expect(page.locator("#entitlement")).to_contain_text("0 of 1 in use")
    assert_accessible(page)

    page.get_by_role("link", name="Catalog", exact=True).click()
    assert_accessible(page)
    page.get_by_role("link", name="Launch V100 slice").click()
    expect(page.locator("[aria-current=true]")).to_have_text("Notebook")
    page.get_by_role("button", name="Service", exact=True).click()
    page.get_by_text("Image, size and other options").click()
    page.get_by_label("Command", exact=True).fill("nvidia-smi; python serve.py")
    page.get_by_label("Name", exact=True).fill("My Run")
    page.get_by_role("button", name="Preview manifest").click()
    expect(page.locator(".errorlist")).to_contain_text("Try “my-run”")
    assert_accessible(page)
    page.get_by_label("Name", exact=True).fill("my-run")
    page.get_by_role("button", name="Preview manifest").click()
    expect(page.locator("#preview")).to_contain_text("The cluster accepts this manifest")
    assert_accessible(page)
    page.get_by_role("button", name="Launch", exact=True).click()

    status = page.locator("#status")
    expect(status).to_contain_text("Pending")
    page.evaluate("window.neverReloaded = true")
    lab.by_hand(False)
    expect(status).to_contain_text("It is running.")
    expect(page.locator("#log")).to_contain_text(re.compile("8192 ?MiB"))
    assert page.evaluate("window.neverReloaded")
    assert_accessible(page)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download manifest").click()
    objects = yaml.safe_load_all(Path(download.value.path()).read_text())
    assert [obj["metadata"]["name"] for obj in objects] == ["my-run-gpu", "my-run"]

    page.get_by_role("link", name="Workloads").click()
    assert_accessible(page)
    page.get_by_role("link", name="my-run").click()
    page.get_by_role("link", name="Release").click()
    assert_accessible(page)
    lab.by_hand()
    page.get_by_role("button", name="Release").click()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#entitlement")).to_contain_text("1 of 1 in use")
    lab.by_hand(False)
    expect(page.locator("#entitlement")).to_contain_text("0 of 1 in use")


@pytest.mark.slow
def test_a_live_change_keeps_the_focus_and_a_half_filled_form(lab, sign_in):
    page = sign_in("tenant")
    launch_form(page, lab)
    lab.run("someone-elses")

    expect(page.locator("#card")).to_contain_text("1 of 2 in use")
    expect(page.get_by_label("Name", exact=True)).to_have_value("demo")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()


@pytest.mark.slow
def test_a_crash_is_read_fixed_and_restarted_on_a_phone_in_dark_mode(lab, sign_in):
    workload = lab.until(lab.launch(command="echo oops; exit 1"), "pending", "crashing")
    page = sign_in("tenant", color_scheme="dark", viewport={"width": 360, "height": 740})
    page.goto(f"/workloads/{workload['id']}/")
    expect(page.locator("#log")).to_contain_text("oops")
    page.get_by_role("link", name="Before the last restart").click()
    expect(page.locator("#log")).to_contain_text("oops")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download log").click()
    assert Path(download.value.path()).read_text() == "oops\n"
    page.goto(f"/workloads/{workload['id']}/")
    page.get_by_text("What Kubernetes says").press("Enter")
    assert_accessible(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    lab.act(workload, "stop")
    expect(page.locator("#status")).to_contain_text("Stopped by tenant")
    page.get_by_role("link", name="Edit").click()
    assert_accessible(page)
    page.get_by_label("Command").fill("sleep 3600")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#status")).to_contain_text("It is running.")


@pytest.mark.slow
def test_keyboard_focus_survives_the_replacement_of_its_region(lab, sign_in):
    lab.by_hand()
    page = sign_in("tenant")
    page.goto(f"/workloads/{lab.launch()['id']}/")
    page.get_by_role("link", name="Release").focus()
    lab.by_hand(False)

    expect(page.locator("#status")).to_contain_text("It is running.")
    expect(page.get_by_role("link", name="Release")).to_be_focused()


@pytest.mark.slow
def test_launching_and_releasing_work_without_javascript(lab, sign_in):
    page = sign_in("tenant", java_script_enabled=False)
    launch_form(page, lab)
    page.get_by_label("Name", exact=True).press("Enter")
    page.get_by_role("link", name="Release").click()
    page.get_by_role("button", name="Release").click()
    lab.until(lab.workloads()[0], "released")


@pytest.mark.slow
def test_a_token_made_in_the_page_works_and_the_reference_needs_no_internet(sign_in, demo):
    page = sign_in("teammate")
    page.get_by_role("link", name="API tokens").click()
    page.get_by_label("Name", exact=True).fill("laptop")
    page.get_by_role("button", name="Make token").click()
    assert_accessible(page)
    headers = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
    assert "laptop" in page.request.get("/api/v1/tokens/", headers=headers).text()

    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.get_by_role("link", name="API reference").click()
    page.get_by_placeholder("Filter by tag").fill("workloads")
    expect(page.get_by_text("/api/v1/workloads/", exact=True).first).to_be_visible()
    assert [url for url in urls if not url.startswith((demo["url"], "data:"))] == []


@pytest.mark.slow
def test_a_job_and_a_machine_from_the_catalog(new_lab, sign_in):
    lab = new_lab("a100-80g")
    lab.grant(1, "v100-vm")
    page = sign_in("tenant")
    launch_form(page, lab)
    page.get_by_label("Name", exact=True).fill("train")
    page.get_by_role("button", name="Job", exact=True).click()
    expect(page.locator("[aria-current=true]")).to_have_text("Job")
    expect(page.get_by_label("Name", exact=True)).to_have_value("train")
    page.get_by_label("GPUs", exact=True).fill("2")
    page.get_by_text("Image, size and other options").click()
    assert_accessible(page)
    page.get_by_role("button", name="Launch", exact=True).click()
    expect(page.locator("#status")).to_contain_text("It finished with exit code 0.")
    expect(page.locator("#log")).to_contain_text("A100")

    page.get_by_role("link", name="Catalog", exact=True).click()
    page.get_by_role("link", name="Launch V100 virtual machine").click()
    page.get_by_label("Name", exact=True).fill("box")
    page.get_by_label("SSH public keys").fill(SSH_KEY)
    page.get_by_role("button", name="Launch", exact=True).click()
    expect(page.locator("#facts")).to_contain_text(re.compile(r"ssh ubuntu@\d"))
    page.get_by_role("link", name="Release").click()
    expect(page.locator("main")).to_contain_text("Its disk is deleted")
