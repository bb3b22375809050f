import json
from functools import cache

import jsonschema
import pytest
from django.core.management import call_command
from django.test import Client

from tests.support.data.departments import add_departments


def test_the_schema_is_valid_and_complete(tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=str(tmp_path / "schema"))
    assert "/api/v1/workloads/{id}/release/" in (tmp_path / "schema").read_text()


def as_json_schema(node):
    if node.pop("nullable", False):
        return {"anyOf": [node, {"type": "null"}]}
    return node


@cache
def schema_document():
    return json.loads(Client().get("/api/v1/schema/").text, object_hook=as_json_schema)


@pytest.mark.parametrize(
    "route",
    [
        *("products/", "projects/", "projects/{slug}/entitlements/", "projects/{slug}/members/"),
        *("grants/", "tokens/", "workloads/", "workloads/{id}/events/", "workloads/{id}/runs/"),
        *(f"departments/{part}" for part in ("", "{slug}/allocations/", "{slug}/balances/")),
    ],
)
def test_answers_match_the_schema(cast, route):
    cast.stopped("never-ran")
    add_departments(cast)
    slug, who = ("science", "manager") if "departments" in route else ("lab", "tenant")
    url = route.format(slug=slug, id=cast.launch(command=["ls"]).pk)
    document = schema_document()
    schema = document["paths"][f"/api/v1/{route}"]["get"]["responses"]["200"]["content"]
    answer = cast.api(who).get(f"/api/v1/{url}").json()

    assert answer["results"]
    jsonschema.validate(
        answer, schema["application/json"]["schema"] | {"components": document["components"]}
    )
