"""Rosters with the columns that learning platforms export, and members' limits in a sheet."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from gpu.models import Upload, User

IMPORT = "/api/v1/projects/lab/students/import/"
ROSTERS = {
    "canvas": (
        b"Student,ID,SIS User ID,SIS Login ID,Section,Quiz 1 (412),Current Score\n"
        b",,,,,Manual Posting,\n"
        b"    Points Possible,,,,,10.00,(read only)\n"
        b'"King, Ada",11,900011,ada,ML 101,9.00,90.00\n'
        b'"N\xc3\xba\xc3\xb1ez, Bo",12,900012,bo@example.edu,ML 101,,\n'
        b'"Student, Test",13,,5f2c9e01b7d34a6c,ML 101,,\n'
    ),
    "moodle": (
        '\ufeff"First name","Last name","ID number","Email address",Groups\n'
        'Ada,King,900011,ada@example.edu,"A, B"\n'
        "Bo,Núñez,900012,bo@example.edu,\n"
    ).encode(),
    "blackboard": (
        '"Last Name"\t"First Name"\t"Username"\t"Student ID"\t"Last Access"\t"Availability"\t'
        '"Total [Total Pts: up to 10 Score] |4711"\n'
        '"King"\t"Ada"\t"ada"\t"900011"\t"2027-01-11 09:30:00"\t"Yes"\t"9.00"\n'
        '"Núñez"\t"Bo"\t"bo"\t"900012"\t""\t"Yes"\t""\n'
        '"Gone"\t"Cy"\t"cy"\t"900013"\t""\t"No"\t""\n'
        '"Lead_PreviewUser"\t"Lee"\t"lead_previewuser"\t""\t""\t"Yes"\t""\n'
    ).encode("utf-16"),
}


def send(cast, content, url=IMPORT, who="lead", **options):
    body = {"file": SimpleUploadedFile("roster.csv", content), **options}
    return cast.api(who).post(url, body, format="multipart").json()


@pytest.mark.parametrize("platform", ROSTERS)
def test_a_platforms_export_adds_its_students_and_nobody_else(cast, platform):
    options = {"domain": "@Example.edu", "ends_at": "2099-06-01T00:00:00Z"}
    assert send(cast, ROSTERS[platform], **options)["counts"]["create"] == 2
    added = cast.project.memberships.filter(ends_at=datetime(2099, 6, 1, tzinfo=UTC), role="member")
    assert set(added.values_list("user__username", "user__first_name", "user__last_name")) == {
        ("ada@example.edu", "Ada", "King"),
        ("bo@example.edu", "Bo", "Núñez"),
    }
    assert all(each.review_at for each in added)
    added.filter(user__first_name="Ada").update(ends_at=datetime(2099, 7, 1, tzinfo=UTC))
    assert send(cast, ROSTERS[platform], **options)["counts"]["unchanged"] == 2


@pytest.mark.parametrize(
    "roster",
    [
        f"SIS Login ID,Section\nada,ML 101\n{'5f2c9e01' * 5},ML 101\n",
        f"LastName,FirstName,SIS Login ID\nKing,Ada,ada\nStudent,Test,{'5f2c9e01' * 5}\n",
    ],
)
def test_the_test_student_of_canvas_is_left_out_with_no_column_of_full_names(cast, roster):
    report = send(cast, roster.encode(), domain="example.edu")
    assert report["counts"]["create"] == 1
    assert any(remark.endswith("not students: 3.") for remark in report["remarks"])


def test_user_names_without_accounts_need_a_domain_and_nothing_is_saved(cast):
    refused = send(cast, ROSTERS["canvas"])
    assert [row["row"] for row in refused["rows"]] == [4]
    assert "mail domain" in refused["remarks"][0]
    assert not any("Unicode" in remark for remark in send(cast, b"user\ntenant\n")["remarks"])
    assert not User.objects.filter(email="bo@example.edu").exists()


def test_a_teacher_cannot_take_a_user_name_change_a_role_or_reach_another_project(cast):
    roster = b"project,user,email,role\nrival,dean,eve@example.edu,admin\nrival,lead,,viewer\n"
    assert send(cast, roster, ends_at="2099-06-01T00:00:00Z")["saved"]
    eve = User.objects.get(email="eve@example.edu")
    assert eve.username == "eve@example.edu"
    assert list(eve.memberships.values_list("project__slug", "role")) == [("lab", "member")]
    assert list(cast.users["lead"].memberships.values_list("role", "ends_at")) == [("admin", None)]


def test_a_sheet_of_members_sets_ends_hours_and_caps_and_exports_them(cast):
    url = "/api/v1/onboarding/import/"
    sheet = b"project,user,role,ends,gpu_hours,cap\nlab,tenant,,2099-05-31,2.5,1\n"
    assert send(cast, sheet, url, "operator")["counts"]["change"] == 1
    member = cast.users["tenant"].memberships.get()
    assert (member.ends_at, member.gpu_hours) == (datetime(2099, 6, 1, tzinfo=UTC), Decimal("2.5"))
    cast.launch("first")
    assert cast.post("second").json()["limited_by"] == "member_cap"
    exported = cast.api("operator").get("/api/v1/onboarding/export/?format=csv&only=members")
    for again in (sheet, exported.content):
        assert send(cast, again, url, "operator")["counts"]["change"] == 0


@pytest.mark.parametrize(
    ("column", "cell"),
    [("ends", "2001-01-01"), ("ends", "03/04/2099"), ("gpu_hours", "-1"), ("cap", "lots")],
)
def test_a_bad_limit_is_reported_on_its_column(cast, column, cell):
    (row,) = send(cast, f"email,{column}\nada@example.edu,{cell}\n".encode())["rows"]
    assert list(row["errors"]) == [column]


def test_the_page_imports_what_it_previewed_and_stores_no_file(cast):
    browser, page = cast.browser("lead"), "/projects/lab/students/import/"
    file = SimpleUploadedFile("roster.csv", ROSTERS["moodle"])
    preview = browser.post(page, {"file": file, "ends_at": "2099-05-31"})
    assert "Import 2 students" in preview.text
    assert not User.objects.filter(last_name="King").exists()
    assert not Upload.objects.exists()
    sent = {"content": preview.context["content"], "digest": preview.context["report"].digest}
    sent |= {"confirm": "", "file_name": "roster.csv"}
    assert "changed since the preview" in browser.post(page, sent).text
    assert "Ada King" in browser.post(page, sent | {"ends_at": "2099-05-31"}, follow=True).text
