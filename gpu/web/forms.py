"""The launch form. It only parses: the actions check the values, for the API as well."""

import shlex
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from django import forms

from gpu.models import Product, ReadyImage, Workload
from gpu.models.accounts import catalog_of
from gpu.rules.definitions import (
    DEFAULT_RUNTIME,
    FIELDS,
    WHOLE_NUMBER,
    Definition,
    doubt_about,
    parse_env_lines,
)
from gpu.rules.durations import in_words, typed_duration
from gpu.rules.names import MAX_NAME
from gpu.rules.refusals import BadValue, Refusal
from gpu.rules.states import Kind

_CODE = {"spellcheck": "false", "autocapitalize": "off", "autocomplete": "off"}
_PARSERS: dict[str, Callable[[str], object]] = {
    "env": parse_env_lines,
    "secret_env": parse_env_lines,
    "ssh_keys": lambda text: [text],
    "max_runtime": typed_duration,
    "max_wait": typed_duration,
}


class PortalForm(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""

    def show_refusal(self, refusal: Refusal) -> None:
        for field, texts in (refusal.errors or {"": [refusal.detail]}).items():
            for text in texts:
                self.add_error(field if field in self.fields else None, text)


def _line(label: str, help_text: str = "") -> forms.CharField:
    widget = forms.TextInput(_CODE)
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def _lines(label: str, help_text: str) -> forms.CharField:
    widget = forms.Textarea({"rows": 3, **_CODE})
    return forms.CharField(
        label=label, help_text=help_text, required=False, strip=False, widget=widget
    )


def _whole(label: str, help_text: str) -> forms.IntegerField:
    return forms.IntegerField(
        label=label, help_text=help_text, required=False, error_messages={"invalid": WHOLE_NUMBER}
    )


class DefinitionForm(PortalForm):
    """It keeps only the fields that mean something for its kind and its product."""

    image = _line("Image", "Its tag is pinned to a digest, so every start runs the same image.")
    command = _lines("Command", "Run by /bin/sh. Leave it empty to keep the image's own.")
    ssh_keys = _lines("SSH public keys", "The contents of your .pub file. One key to a line.")
    gpus = _whole("GPUs", "")
    env = _lines("Environment", "One NAME=value to a line. Everyone in the project can read these.")
    secret_env = _lines("Secret variables", "One NAME=secret to a line, with the secret's name.")
    cpu = _line("CPU cores")
    memory = _line("RAM")
    port = _whole("Port", "It counts as running only once this port answers.")
    health_path = _line("Health path", "Such as /healthz. If empty, the port need only be open.")
    max_runtime = _line("Time limit")
    retries = _whole("Retries", "How many more times to try if it fails.")
    workers = _whole("Workers", "They start together, and get RANK, WORLD_SIZE and MASTER_ADDR.")
    max_wait = _line("Longest wait", "Such as 2h. It gives up if it has no GPU by then.")

    def __init__(self, *args: Any, product: Product, kind: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.kind = kind
        runtime = min(DEFAULT_RUNTIME, product.max_runtime)
        ranges = {
            "cpu": (product.default_cpu, product.max_cpu),
            "memory": (product.default_memory, product.max_memory),
            "gpus": (1, product.max_gpus),
            "max_runtime": (in_words(runtime), in_words(product.max_runtime)),
        }
        for name, (default, largest) in ranges.items():
            self.fields[name].help_text = f"{default} by default, and at most {largest}."
            self.fields[name].widget.attrs["placeholder"] = default
        unused = DefinitionForm.base_fields.keys() - FIELDS[kind]
        unused |= {"gpus"} if product.max_gpus == 1 else set()
        unused |= set() if product.mechanism.native_jobs else {"workers"}
        for name in unused:
            del self.fields[name]

    def clean(self) -> None:
        for name, parse in _PARSERS.items():
            if self.cleaned_data.get(name) and not self.fields[name].disabled:
                try:
                    self.cleaned_data[name] = parse(self.cleaned_data[name])
                except BadValue as error:
                    self.add_error(name, str(error))
        env = self.cleaned_data.get("env")
        if isinstance(env, dict) and self._edited("env") and (doubt := doubt_about(env)):
            order = list(self.fields)
            keep = forms.BooleanField(label="Keep them in the values", required=False)
            self.fields["env_as_typed"] = keep
            self.order_fields([*order[: order.index("env") + 1], "env_as_typed"])
            if "env_as_typed" not in self.data:
                self.add_error("env", f"{doubt} Remove that, or tick the box below.")

    def _edited(self, name: str) -> bool:
        if name not in self.fields or self.fields[name].disabled:
            return False
        before = self.initial.get(name)
        sent = str(self.data.get(name, "")).replace("\r\n", "\n")
        return sent != ("" if before is None else str(before))

    @property
    def typed(self) -> dict[str, Any]:
        """What was left empty gets a definition's default."""
        blank = asdict(Definition(image="", kind=self.kind))
        given = {name: self.cleaned_data.get(name) for name in DefinitionForm.base_fields}
        return blank | {name: value for name, value in given.items() if value not in ("", None)}


class LaunchForm(DefinitionForm):
    name = _line("Name", f"Up to {MAX_NAME} lower-case letters, digits and dashes.")
    ready_image = forms.ModelChoiceField(
        ReadyImage.objects.none(), label="Ready image", required=False, empty_label=None
    )
    queue = forms.BooleanField(
        label="If the project's quota is used up, wait in its queue", required=False
    )

    def __init__(self, *args: Any, product: Product, kind: str, **kwargs: Any) -> None:
        super().__init__(*args, product=product, kind=kind, **kwargs)
        self.fields["name"].widget.attrs["autofocus"] = not self.is_bound
        ready, field = ReadyImage.objects.suited_to(product, kind), self.fields["ready_image"]
        assert isinstance(field, forms.ModelChoiceField)
        field.queryset = ready
        if ready:
            self.fields["image"].label = "Your own image"
            self.fields["image"].help_text = "Used in place of the ready image and its command."
        else:
            del self.fields["ready_image"]

    @property
    def essentials(self) -> list[forms.BoundField]:
        """The fields that are always in view."""
        image = "ready_image" if "ready_image" in self.fields else "image"
        command = ["command"] if self.kind == Kind.JOB else []
        names = ["name", image, *command, "ssh_keys", "gpus"]
        return [self[name] for name in names if name in self.fields]

    @property
    def options(self) -> list[forms.BoundField]:
        return [field for field in self if field not in self.essentials and field.name != "queue"]

    @property
    def has_options(self) -> bool:
        return any(field.value() or field.errors for field in self.options)

    @property
    def typed(self) -> dict[str, Any]:
        typed, ready = super().typed, self.cleaned_data.get("ready_image")
        if ready and not typed["image"]:
            for name in self.fields.keys() & {"image", "command", "port", "health_path"}:
                typed[name] = getattr(ready, name) if typed[name] in ("", None) else typed[name]
        return typed


class AgainForm(PortalForm):
    name = LaunchForm.base_fields["name"]
    queue = LaunchForm.base_fields["queue"]


def as_typed(definition: Definition) -> dict[str, Any]:
    """A definition as a person would have typed it into the form."""
    command = definition.command
    return asdict(definition) | {
        "command": shlex.join(command + definition.args) if isinstance(command, list) else command,
        "env": "\n".join(map("=".join, definition.env.items())),
        "secret_env": "\n".join(map("=".join, definition.secret_env.items())),
        "ssh_keys": "\n".join(definition.ssh_keys),
        "max_runtime": definition.max_runtime and in_words(definition.max_runtime),
        "max_wait": definition.max_wait and in_words(definition.max_wait),
    }


class EditForm(DefinitionForm):
    def __init__(self, *args: Any, workload: Workload, **kwargs: Any) -> None:
        definition = workload.definition
        initial = as_typed(definition) | {"product": workload.product.slug}
        super().__init__(
            *args, product=workload.product, kind=workload.kind, initial=initial, **kwargs
        )
        suited = (p for p in catalog_of(workload.project) if workload.kind in p.kinds)
        self.products = {p.slug: p for p in suited if not p.problem or p == workload.product}
        choices = [(slug, product.name) for slug, product in self.products.items()]
        self.fields["product"] = forms.ChoiceField(choices=choices, required=False)
        self.order_fields(["product"])
        if any("\n" in value or "\r" in value for value in definition.env.values()):
            self.fields["env"].disabled = True
            self.fields["env"].help_text = "A value has several lines, so edit these by the API."

    @property
    def typed(self) -> dict[str, Any]:
        """Only what was changed, so that a command given as a list stays one."""
        typed = {name: value for name, value in super().typed.items() if self._edited(name)}
        return typed | ({"args": []} if "command" in typed else {})
