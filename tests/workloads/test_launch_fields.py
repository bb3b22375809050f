"""A launch field is declared once. The API, the forms and the command line follow from that."""

import sys
from dataclasses import fields, make_dataclass

import pytest
from django.urls import resolve

from gpu.api.workloads import inputs, outputs
from gpu.api.workloads.arrays import ArrayLaunch
from gpu.api.workloads.inputs import Launch
from gpu.api.workloads.launch_schema import launch_file_schema
from gpu.models import Workload
from gpu.rules.refusals import BadValue
from gpu.rules.states import Kind
from gpu.rules.workloads.definitions import LAUNCH_FIELDS, Definition
from gpu.rules.workloads.launch_fields import FieldType, launch_field
from gpu_portal import LaunchFields
from gpu_portal.cli.main import parse
from gpu_portal.commands.run import launch_fields
from gpu_portal.commands.workloads import describe
from tests.client.program import run
from tests.support.data.builders import IMAGE
from tests.support.web.html_forms import form_with

#: The launch fields that `gpu-portal run` has no option for, each with the reason.
WITHOUT_OPTION = {"args": "They are given after `--`, in place of a command."}
#: The fields that the client turns into others before it sends a launch.
CLIENT_ONLY = {"ready_image"}


@pytest.fixture
def declare(monkeypatch):
    """Add the field `extra`, as one more `launch_field` in the body of `Definition` would."""
    # Import the views now. One that is imported during a test keeps that test's `Definition`.
    resolve("/")

    def add(field_type, default, **options):
        field = launch_field(field_type, default=default, label="Extra setting", **options)
        extended = make_dataclass(
            "Definition", [("extra", object, field)], bases=(Definition,), frozen=True
        )
        for name, module in list(sys.modules.items()):
            if name.startswith("gpu.") and vars(module).get("Definition") is Definition:
                monkeypatch.setattr(module, "Definition", extended)
        monkeypatch.setitem(LAUNCH_FIELDS, "extra", fields(extended)[-1].metadata["launch_field"])
        forget_serializers()

    yield add
    forget_serializers()


def forget_serializers():
    """A process builds them once, from the fields that are declared by then."""
    inputs._launch_serializer.cache_clear()
    outputs._shared_serializer.cache_clear()


def launch_page(cast, kind):
    return cast.browser().get(f"/projects/lab/catalog/{cast.product}/?kind={kind}")


@pytest.mark.parametrize(
    ("field_type", "default", "typed", "value", "in_details"),
    [
        (FieldType.TEXT, "", "fast", "fast", "fast"),
        (FieldType.QUANTITY, "", "2Gi", "2Gi", "2Gi"),
        (FieldType.INTEGER, 0, "7", 7, "7"),
        (FieldType.DURATION, None, "2h", 7200, "2 hours"),
        (FieldType.BOOLEAN, False, "on", True, "Yes"),
        (FieldType.WORDS, [], "a  b", ["a", "b"], "a b"),
        (FieldType.VARIABLES, {}, "A=b", {"A": "b"}, "A=b"),
    ],
)
def test_a_new_field_is_in_the_api_the_forms_and_the_details(
    cast, declare, field_type, default, typed, value, in_details
):
    declare(field_type, default, in_details=True)

    workload = cast.stopped(extra=value)
    shown = cast.api().get(f"/api/v1/workloads/{workload.pk}/").json()
    assert workload.spec["extra"] == shown["extra"] == value
    assert "extra" in dict(describe(shown))
    details = cast.browser().get(workload.get_absolute_url()).text
    assert f"<dt>Extra setting</dt><dd>{in_details}</dd>" in details

    copy = cast.browser().get(f"/projects/lab/catalog/{cast.product}/?like={workload.pk}")
    form_with(copy, "name").submit(name="copied")
    assert Workload.objects.get(name="copied").spec["extra"] == value

    as_job = form_with(launch_page(cast, "job"), "name")
    as_service = as_job.submit(as_job.button(formaction="?kind=service"), extra=typed)
    form_with(as_service, "name").submit(name="typed", image=IMAGE)
    assert Workload.objects.get(name="typed").spec["extra"] == value

    edit = form_with(cast.browser().get(f"/workloads/{workload.pk}/edit/"), "generation")
    edit.submit(extra=None)
    assert Workload.objects.get(pk=workload.pk).spec["extra"] == default


def test_a_new_field_is_documented_and_checked_as_it_is_declared(cast, declare):
    def clean(spec, product_spec):
        if spec.extra == "bad":
            raise BadValue("Anything but that.")
        return spec.extra.lower()

    earlier = cast.stopped("earlier", kind="job", command="train")
    helps = {"form_help": "Said in the form.", "api_help": "Said in the schema."}
    declare(FieldType.TEXT, "", kinds=(Kind.JOB,), clean=clean, **helps)

    schemas = cast.api().get("/api/v1/schema/").json()["components"]["schemas"]
    for name in ("LaunchRequest", "PatchedWorkloadChangeRequest", "Workload"):
        assert schemas[name]["properties"]["extra"]["description"] == "Said in the schema."
    page = launch_page(cast, "job")
    assert "Extra setting" in page.text
    assert "Said in the form." in page.text
    assert "Extra setting" not in launch_page(cast, "service").text

    job = {"kind": "job", "command": "train"}
    assert cast.post(extra="LOUD", **job).json()["extra"] == "loud"
    assert cast.post("b", extra="bad", **job).json()["errors"] == {"extra": ["Anything but that."]}
    refused = form_with(page, "name").submit(name="b", image=IMAGE, command="train", extra="bad")
    assert refused.context["form"].errors == {"extra": ["Anything but that."]}
    assert cast.post("b", extra="x").json()["errors"] == {
        "extra": ["This is for a workload of kind job, and not for a service."]
    }
    assert cast.api().get(f"/api/v1/workloads/{earlier.pk}/").json()["extra"] == ""


def test_a_new_field_is_in_the_schema_of_launch_files(declare):
    declare(FieldType.DURATION, None, api_help="Said in the schema.")
    extra = launch_file_schema.__wrapped__()["properties"]["extra"]
    assert (extra["title"], extra["type"]) == ("Extra setting", ["integer", "string", "null"])
    assert extra["description"].startswith("Said in the schema.")


def test_every_checkbox_is_off_by_default():
    """A form shows a new launch's boxes unticked, which would misstate any other default."""
    boxes = [each for each in LAUNCH_FIELDS.values() if each.type is FieldType.BOOLEAN]
    assert [box.label for box in boxes if box.default] == []


def test_every_launch_field_has_a_command_line_option_or_a_reason_to_have_none():
    options = vars(parse("run", list(run()[1:])))
    assert LAUNCH_FIELDS.keys() - options.keys() == WITHOUT_OPTION.keys()


def test_the_command_line_sends_every_launch_field_and_nothing_that_the_api_lacks():
    options = parse("run", list(run("-e", "A=b", "--secret-env", "C=d", "--", "true")[1:]))
    vars(options).update({name: "given" for name, value in vars(options).items() if value is None})
    sent = launch_fields(options).keys() - CLIENT_ONLY
    assert LAUNCH_FIELDS.keys() - WITHOUT_OPTION.keys() <= sent <= ArrayLaunch().fields.keys()


def test_the_python_client_has_a_type_for_every_launch_field():
    assert LaunchFields.__annotations__.keys() - CLIENT_ONLY == Launch().fields.keys()


def test_show_prints_every_launch_field_and_durations_in_words(cast):
    durations = [name for name, each in LAUNCH_FIELDS.items() if each.type is FieldType.DURATION]
    shown = cast.post().json()
    rows = dict(describe(shown | dict.fromkeys(durations, 120)))
    assert {rows[name] for name in durations} == {"2 minutes"}
    assert rows.keys() >= {name for name in LAUNCH_FIELDS if shown[name] not in (None, "", [], {})}
