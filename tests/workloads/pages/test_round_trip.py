"""What a form shows is what is launched: from a copy, an edit, a manifest or another tab."""

import random
from dataclasses import replace

import pytest

from gpu.models import Product, ReadyImage, Volume, Workload
from gpu.rules.workloads.definitions import LAUNCH_FIELDS
from tests.support.data.builders import DIGEST, IMAGE, SLICE, SSH_KEY, product_spec_of
from tests.support.web.html_forms import form_with
from tests.workloads.api.test_machines import VM

A100 = replace(
    product_spec_of("whole", node_labels="model=a100", per_node=8), slug="a100", name="A100"
)
L4 = replace(product_spec_of("whole", node_labels="model=l4", per_node=2), slug="l4", name="L4")
OTHER_DIGEST = f"sha256:{'1' * 64}"
DATASET = {"name": "data", "path": "/datasets/imagenet", "read_only": True}

TEXTS = ["plain", " two  spaces ", 'it\'s "quoted"', "$(HOME) é", "a # b", "a\nb", "a\r\nb\r", ""]
#: By field: values that a launch can have, and what is typed to change it, with the result.
PARTS = {
    "command": (["\ntrain  --x 'a b'\n", "a\rb", ["python", *TEXTS]], "new", None),
    "working_dir": (["/mnt/my data"], "/new", "/new"),
    "env": ([{f"V{n}": text for n, text in enumerate(TEXTS)}, {"A": '"b"'}], None, None),
    "secret_env": ([{"KEY": "key"}], "NEW=key", {"NEW": "key"}),
    "cpu": (["500m", "3"], "1", "1"),
    "memory": (["1500Mi"], "2Gi", "2Gi"),
    "gpus": ([2, 4], "3", 3),
    "max_wait": ([1, 90061], "2h", 7200),
    "grace_period": ([59], "1m", 60),
    "lease": ([86401], "3h", 10800),
    "max_runtime": ([61], "1h", 3600),
    "retries": ([3], "1", 1),
    "port": ([8080], "9000", 9000),
    "home": ([True, False], None, None),
    "source": ([{"url": "https://git.invalid/a.git", "ref": "v1", "secret": "key"}], None, None),
    "volumes": ([[DATASET], [{"name": "more"}, DATASET]], None, None),
}


@pytest.fixture
def lab(cast):
    cast.storage(shared_storage_class="shared")
    cast.volume(), cast.volume("more")
    cast.add_product(A100, 16), cast.add_product(L4)
    cast.api().post("/api/v1/projects/lab/secrets/", {"name": "key", "value": "x"})
    ReadyImage.objects.create(name="Stock", image=f"stock@{DIGEST}", kind="job", command="stock")
    return cast


def random_spec(seed):
    dice = random.Random(seed)
    kind = dice.choice(["job", "service", "notebook"])
    spec = {
        name: dice.choice(values)
        for name, (values, *_) in PARTS.items()
        if kind in LAUNCH_FIELDS[name].kinds and dice.random() < 0.6
    }
    if "source" in spec:
        spec.setdefault("command", "make")
    if not isinstance(spec.get("command"), str) and dice.random() < 0.6:
        spec["args"] = ["--model", *TEXTS]
    return dice, {"kind": kind, "product": "a100", **spec}


def like(cast, workload):
    url = f"/projects/lab/catalog/{workload.product}/?like={workload.pk}"
    return form_with(cast.browser().get(url), "name")


def edit(cast, workload):
    return form_with(cast.browser().get(f"/workloads/{workload.pk}/edit/"), "generation")


def launched(response):
    assert response.status_code == 302, response.context["form"].errors
    return Workload.objects.get(pk=response.url.split("/")[2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_spec_comes_back_unchanged_but_for_the_field_that_was_changed(lab, seed):
    dice, spec = random_spec(seed)
    original = lab.stopped(**spec)
    copying, editing = like(lab, original), edit(lab, original)
    assert launched(copying.submit(name="same")).spec == original.spec
    assert launched(editing.submit()).spec == original.spec

    name = dice.choice([n for n, (_, typed, _) in PARTS.items() if typed and n in copying.values])
    _, typed, value = PARTS[name]
    if name == "command":
        value = [typed] if "direct" in copying.values else typed
        if original.spec["args"] and value == typed:
            assert list(copying.submit(name="b", command=typed).context["form"].errors) == ["args"]
            return
    assert launched(copying.submit(name="b", **{name: typed})).spec == original.spec | {name: value}
    assert launched(edit(lab, original).submit(**{name: typed})).spec == original.spec | {
        name: value
    }


def test_editing_the_variables_keeps_those_of_several_lines(lab):
    form = like(lab, lab.stopped(env={"CERT": "a\nb", "QUOTED": '"kept"'}))
    copy = launched(form.submit(name="copy", env=form.values["env"] + "\r\nNEW=1"))
    assert copy.definition.env == {"CERT": "a\nb", "QUOTED": '"kept"', "NEW": "1"}


def test_a_new_tag_or_a_ready_image_is_what_runs(lab, monkeypatch):
    form = like(lab, lab.stopped(kind="job", command="train", image=f"lab/model:v1@{DIGEST}"))
    monkeypatch.setattr(
        "gpu.integrations.registries.pin",
        lambda image, login: replace(image, digest=image.digest or OTHER_DIGEST),
    )
    retagged = launched(form.submit(name="a", image=form.values["image"].replace("v1", "v2")))
    assert retagged.definition.image.endswith(f"model:v2@{OTHER_DIGEST}")

    ready = launched(form.submit(name="b", ready_image=ReadyImage.objects.get().pk)).definition
    assert ("stock@" in ready.image, ready.command) == (True, "train")


def test_a_volume_that_is_gone_is_refused_at_its_field(lab):
    original = lab.stopped(volumes=[DATASET])
    Volume.objects.filter(name="data").delete()
    form = like(lab, original)
    refused = form.submit(name="copy")
    assert list(refused.context["form"].errors) == ["volumes"]
    assert "data, at /datasets/imagenet, read-only (it no longer exists)" in refused.text
    assert launched(form.submit(name="copy", volumes=None)).definition.volumes == []


def test_too_many_gpus_for_another_product_are_refused_with_its_limit(lab):
    workload = lab.stopped(product="a100", gpus=4, cpu="1", memory="1Gi")
    assert (
        "from 1 to 2" in edit(lab, workload).submit(product="l4").context["form"].errors["gpus"][0]
    )
    patched = lab.api().patch(f"/api/v1/workloads/{workload.pk}/", {"product": SLICE.slug})
    assert list(patched.json()["errors"]) == ["gpus"]
    assert launched(edit(lab, workload).submit(product="l4", gpus=2)).units == 2


def test_a_manifest_keeps_its_count_arguments_and_variables_on_another_vendors_gpus(lab):
    manifest = f"""
        apiVersion: v1
        kind: Pod
        metadata: {{name: serve}}
        spec:
          containers:
            - image: {IMAGE}
              args: [--model, a b]
              env: [{{name: CERT, value: "a\\nb"}}]
              resources: {{limits: {{amd.com/gpu: 4}}}}
    """
    page = lab.browser().post("/projects/lab/manifest/", {"manifest": manifest, "product": "a100"})
    definition = launched(form_with(page, "base").submit()).definition
    assert (definition.gpus, definition.args) == (4, ["--model", "a b"])
    assert definition.env == {"CERT": "a\nb"}


def test_what_was_typed_stays_through_another_kind_and_another_product(lab):
    Product.objects.update(max_cpu="64")
    form = form_with(lab.browser().get("/projects/lab/catalog/a100/?kind=service"), "name")
    typed = {"name": "mine", "image": IMAGE, "command": "train", "gpus": "2", "port": "80"}
    as_job = form.submit(form.button(formaction="?kind=job"), **typed)
    assert "left out: Port." in as_job.text
    assert not Workload.objects.exists()

    elsewhere = {"name": "switch", "formaction": "/projects/lab/catalog/l4/?kind=job"}
    job = launched(form_with(form_with(as_job, "name").submit(elsewhere), "name").submit())
    assert (job.name, job.kind, job.product.slug, job.units) == ("mine", "job", "l4", 2)
    assert (job.definition.image, job.definition.command) == (IMAGE, "train")


def test_a_notebook_has_its_home_though_the_form_was_opened_for_a_job(lab):
    form = form_with(lab.browser().get("/projects/lab/catalog/a100/?kind=job"), "name")
    as_notebook = form_with(form.submit(form.button(formaction="?kind=notebook")), "name")
    assert launched(as_notebook.submit(name="nb", image=IMAGE)).definition.home


def test_a_machine_with_no_key_takes_a_confirmation(lab):
    url = f"/projects/lab/catalog/{lab.add_product(VM)}/"
    form = form_with(lab.browser().get(url), "name")
    asked = form.submit(name="vm", image=IMAGE)
    assert "no way to sign in" in asked.context["form"].errors["ssh_keys"][0]
    assert launched(form_with(asked, "name").submit(ssh_keys_as_typed="on")).kind == "vm"
    assert launched(form.submit(name="keyed", image=IMAGE, ssh_keys=SSH_KEY)).kind == "vm"


def test_edit_does_not_open_on_a_workload_that_is_not_stopped(cast):
    page = cast.browser().get(f"/workloads/{cast.launch().pk}/edit/", follow=True)
    assert "Only a stopped workload can be edited" in page.text
    assert "generation" not in page.text
