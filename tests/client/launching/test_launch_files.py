"""`run -f`, `show --spec`, and the schema that both are driven by."""

import io
import json
import tarfile
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu.api.workloads.launch_schema import launch_file_schema
from gpu_portal import PortalError
from gpu_portal.launching.fields import overridden
from gpu_portal.launching.files import MAX_BYTES, parse_launch_file
from gpu_portal.launching.specs import spec_of, to_yaml
from tests.support.data.builders import SSH_KEY, product_spec_of

TRAIN = """\
name: train
image: nvidia/cuda:12.4.1
command: [echo, 1e-3, no]
cpu: 1
max_runtime: 2h 30m
env:
  VERSION: 1.10
  MODE: 0755
  DEBUG: yes
"""


def read(text, schema=None):
    content = text if isinstance(text, bytes) else text.encode()
    return parse_launch_file(content, schema or launch_file_schema(), "t.yaml", Path("/in")).fields


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_arrive_as_they_were_typed(encoding):
    more = "working_dir: ~\nport: ~\ngpus: '2'\nhome: Yes\nlease: 60\n---\n"
    assert read((TRAIN + more).replace("\n", "\r\n").encode(encoding)) == {
        "name": "train",
        "image": "nvidia/cuda:12.4.1",
        "command": ["echo", "1e-3", "no"],
        "cpu": "1",
        "max_runtime": "2h 30m",
        "env": {"VERSION": "1.10", "MODE": "0755", "DEBUG": "yes"},
        "working_dir": "~",
        "gpus": 2,
        "home": True,
        "lease": 60,
    }


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("gpus: 1\nmemroy: 1Gi", "2: memroy", "Did you mean “memory”?"),
        ("Max-Runtime: 1h", "1: Max-Runtime", "Did you mean “max_runtime”?"),
        ("timeout: 1h", "1: timeout", "Did you mean “max_runtime”?"),
        ("volumes:\n- name: a\n  readonly: true", "3: volumes.readonly", "“read_only”"),
        ("volumes:\n- path: /in", "2: volumes", "Give its `name`"),
        ("volumes: [data]", "1: volumes", "the fields name, path, read_only"),
        ("\ngpus: 1.5", "2: gpus", "a whole number"),
        ("home: maybe", "1: home", "true or false"),
        ("env:\n- A=b", "2: env", "`NAME: value`"),
        ("env:\n  A:\n  B: c", "2: env.A", "has no value"),
        ("gpus: 1\n\ngpus: 2", "3: gpus", "already set on line 1"),
        ("command: ! grep error log", "1: command", "needs quotes"),
        ("command: !!python/object/apply:os.getcwd []", "1: command", "needs quotes"),
        ("env: {{ env }}", "1: env", "needs quotes"),
        ("gpus: 1\ncommand: echo loss: 3", "2", "put quotes around"),
        ('gpus: 1\ncommand: "echo\ncpu: 1\n', "2", "not valid YAML"),
        ("gpus: 1\ncpu 2\nmemory: 1Gi", "2", "Put a colon"),
        ("env:\n\tA: b", "2", "not tabs"),
        ("name: a\ngpus:\xa02\ncpu: 1", "2", "no-break space"),
        ("env:\n\xa0\xa0A: b", "2", "no-break space"),
        ("```yaml\ngpus: 2\n```", "1", "Remove any ```"),
        ("gpus:2", "1", "a space after the colon"),
        ("gpus: 1\n---\ngpus: 2", "3", "A second document"),
        ("apiVersion: batch/v1\nkind: Job", "1", "Kubernetes manifest"),
        ("gpus: 1\nname: é".encode("cp1252"), "2", "UTF-8"),
    ],
)
def test_a_mistake_names_its_line_and_the_remedy(text, place, words):
    with pytest.raises(PortalError) as refused:
        read(text)
    assert list(refused.value.errors) == [f"t.yaml:{place}"]
    assert words in str(refused.value)


def test_all_mistakes_are_reported_together():
    with pytest.raises(PortalError, match="2 mistakes, from line 1") as refused:
        read("gpu: 1\nname: a\nretries: few")
    assert list(refused.value.errors) == ["t.yaml:1: gpu", "t.yaml:3: retries"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("# Nothing yet", "is empty"), ("#" * (MAX_BYTES + 1), "256 KiB"), ("- " * 5000, "deeply")],
    ids=["empty", "long", "deep"],
)
def test_a_file_that_cannot_be_a_launch_is_refused(text, words):
    with pytest.raises(PortalError, match=words):
        read(text)


def test_aliases_cannot_multiply_a_file_without_limit():
    words = {"type": ["array"], "items": {"type": ["string"]}}
    lists = ", ".join(["*a"] * 400)
    with pytest.raises(PortalError, match="more than 100,000 values"):
        read(
            f"grid: [&a [{'x,' * 400}], {lists}]",
            {"properties": {"grid": {"type": ["array"], "items": words}}}
            | {"additionalProperties": False},
        )


def test_the_published_schema_takes_what_the_client_takes(cast):
    schema = cast.api().get("/api/v1/schema/launch/").json()
    jsonschema.Draft7Validator.check_schema(schema)
    editor = jsonschema.Draft7Validator(schema)
    assert editor.is_valid(yaml.safe_load(TRAIN))
    for wrong in ("memroy: 1Gi", "kind: batch", "lease: soon", "volumes: [{path: /in}]"):
        assert not editor.is_valid(yaml.safe_load(wrong)), wrong


@pytest.mark.parametrize(
    ("in_file", "in_options", "expected"),
    [
        ({"gpus": 2, "cpu": "1"}, {"gpus": 1}, {"gpus": 1, "cpu": "1"}),
        ({"env": {"A": "a", "B": "b"}}, {"env": {"B": ""}}, {"env": {"A": "a", "B": ""}}),
        ({"command": ["a"], "args": ["b"]}, {"command": ["c"]}, {"command": ["c"]}),
        ({"command": ["a"], "args": ["b"]}, {"args": ["c"]}, {"command": ["a"], "args": ["c"]}),
        ({"ready_image": "PyTorch"}, {"image": "mine"}, {"image": "mine"}),
        ({"source": {"url": "a"}}, {"source": {"ref": "b"}}, {"source": {"url": "a", "ref": "b"}}),
        (
            {"source": {"url": "a", "secret": "s"}},
            {"source": {"url": "b"}},
            {"source": {"url": "b"}},
        ),
        (
            {"volumes": [{"name": "a"}, {"name": "b"}]},
            {"volumes": [{"name": "a", "path": "/in"}]},
            {"volumes": [{"name": "b"}, {"name": "a", "path": "/in"}]},
        ),
    ],
)
def test_options_override_a_file(in_file, in_options, expected):
    assert overridden(in_file, in_options) == expected


TEXTS = st.text() | st.text("a \n\t#:!~'") | st.sampled_from(["null", "~", "1.10", "no", "<<", "="])


@settings(max_examples=50, deadline=None)
@given(command=TEXTS, value=TEXTS)
def test_any_text_survives_being_written_and_read(command, value):
    spec = {"command": command, "args": [value], "env": {"A": value}, "lease": 90}
    written = to_yaml(spec, "https://gpu.example.org/api/v1/schema/launch/")
    assert read(written) == yaml.safe_load(written) == spec
    assert written.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "notebook"},
        {"kind": "service", "port": 80, "health_path": "/up", "args": ["--fast"], "lease": 600},
        {"kind": "job", "command": "a\nb\n", "source": {"url": "https://git.example.org/a.git"}},
        {"kind": "service", "volumes": [{"name": "data", "read_only": True}], "home": True},
        {"kind": "vm", "product": "vm", "ssh_keys": [SSH_KEY]},
    ],
    ids=lambda fields: fields["kind"],
)
def test_the_spec_of_each_kind_launches_the_same_again(cast, fields):
    cast.storage()
    cast.volume("data")
    cast.add_product(
        replace(product_spec_of("vm", device_name="nvidia.com/T4", profile="t4"), slug="vm")
    )
    # A stopped workload leaves its volumes to the next one.
    shown = cast.api().get(f"/api/v1/workloads/{cast.stopped(**fields).pk}/").json()
    first = spec_of(shown, launch_file_schema())
    again = cast.api().post("/api/v1/workloads/", read(to_yaml(first, "")) | {"name": "again"})
    assert again.status_code == 201, again.json()
    assert spec_of(again.json(), launch_file_schema()) == first | {"name": "again"}


@pytest.mark.slow
def test_a_file_is_launched_written_back_and_launched_again(cli, client, lab, tmp_path):
    (file := tmp_path / "train.yaml").write_text(TRAIN)
    first = cli.json("run", "-f", file, "-e", "MODE=fast", "--retries", "2")
    assert first["env"] == {"VERSION": "1.10", "MODE": "fast", "DEBUG": "yes"}
    assert (first["product"], first["max_runtime"], first["retries"]) == (lab.product, 9000, 2)

    written = cli("show", "train", "--spec").stdout
    assert "max_runtime: 9000  # 2 hours 30 minutes\n" in written
    assert "workers" not in written
    cli("run", "-f", "-", "--name", "again", stdin=written)
    assert client.workload("again").spec() == yaml.safe_load(written) | {"name": "again"}
    assert client.read_launch_file(file) == read(TRAIN)


@pytest.mark.slow
def test_a_file_uploads_the_folder_beside_it_and_sweeps_after_another_job(cli, client, tmp_path):
    (folder := tmp_path / "project/code").mkdir(parents=True)
    (folder / "train.sh").write_text("echo trained")
    (file := folder.parent / "train.yaml").write_text(f"{TRAIN}upload: code\n")
    first = cli.json("run", "-f", file)
    written = cli("show", "train", "--spec").stdout
    assert read(written)["upload"] == first["upload"]
    route = f"projects/{first['project']}/uploads/{first['upload']}/download/"
    with tarfile.open(fileobj=io.BytesIO(b"".join(client.api.chunks(route)))) as archive:
        assert archive.getnames() == ["train.sh"]

    more = "after: [train]\nparameters:\n  RATE: [0.10, 1e-3, 007]\n"
    sweep = json.loads(cli("run", "-f", "-", "--name=s", "--json", stdin=written + more).stdout)
    assert sweep["parameters"] == {"RATE": ["0.10", "1e-3", "007"]}
    member = client.array(sweep["id"]).member(0)
    assert (member["upload"], member["after"]) == (first["upload"], [first["id"]])


def test_the_portals_refusal_names_the_line_or_the_option(cli, tmp_path):
    (file := tmp_path / "train.yaml").write_text(f"{TRAIN}memory: lots\nretries: 1\n")
    lines = cli("run", "-f", file, "--retries", "99", status=125).stderr.splitlines()
    assert {line.split(": ")[0].strip() for line in lines[1:]} == {f"{file}:10", "--retries"}
