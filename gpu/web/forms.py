"""The launch form. It only parses: the actions check the values, for the API as well."""

import shlex
from typing import Any

from django import forms

from gpu.models import Product, ReadyImage, Workload
from gpu.rules.definitions import WHOLE_NUMBER, parse_env_lines
from gpu.rules.names import MAX_NAME
from gpu.rules.refusals import BadValue, Refusal

_CODE = {"spellcheck": "false", "autocapitalize": "off", "autocomplete": "off"}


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
    image = _line("Image", "Its tag is pinned to a digest, so every start runs the same image.")
    command = _lines("Command", "Run by /bin/sh. Leave it empty to keep the image's own.")
    env = _lines("Environment", "One NAME=value to a line. Everyone in the project can read these.")
    cpu = _line("CPU cores")
    memory = _line("RAM")
    port = _whole("Port", "It counts as running only once this port answers.")
    health_path = _line("Health path", "Such as /healthz. If empty, the port need only be open.")
    max_wait = _whole("Longest wait, in seconds", "It is stopped if it has no GPU by then.")

    def __init__(self, *args: Any, product: Product, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        sizes = {
            "cpu": (product.default_cpu, product.max_cpu),
            "memory": (product.default_memory, product.max_memory),
        }
        for name, (default, largest) in sizes.items():
            self.fields[name].help_text = f"{default} by default, and at most {largest}."
            self.fields[name].widget.attrs["placeholder"] = default

    def clean_env(self) -> dict[str, str]:
        try:
            return parse_env_lines(self.cleaned_data["env"])
        except BadValue as error:
            raise forms.ValidationError(str(error)) from None

    @property
    def typed(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in DefinitionForm.base_fields}

    @property
    def has_options(self) -> bool:
        """Whether anything under the disclosure has been filled in, or is wrong."""
        return any(self[name].value() or self[name].errors for name in DefinitionForm.base_fields)


class LaunchForm(DefinitionForm):
    name = _line("Name", f"Up to {MAX_NAME} lower-case letters, digits and dashes.")
    ready_image = forms.ModelChoiceField(
        ReadyImage.objects.none(), label="Ready image", required=False, empty_label=None
    )
    queue = forms.BooleanField(
        label="If the project's quota is used up, wait in its queue", required=False
    )

    def __init__(self, *args: Any, product: Product, **kwargs: Any) -> None:
        super().__init__(*args, product=product, **kwargs)
        self.fields["name"].widget.attrs["autofocus"] = not self.is_bound
        ready, field = ReadyImage.objects.for_product(product), self.fields["ready_image"]
        assert isinstance(field, forms.ModelChoiceField)
        field.queryset = ready
        if ready:
            self.fields["image"].label = "Your own image"
            self.fields["image"].help_text = "Used in place of the ready image and its command."
        else:
            del self.fields["ready_image"]

    @property
    def typed(self) -> dict[str, Any]:
        typed, ready = super().typed, self.cleaned_data.get("ready_image")
        if ready and not typed["image"]:
            for name in ("image", "command", "port", "health_path"):
                typed[name] = getattr(ready, name) if typed[name] in ("", None) else typed[name]
        return typed


class EditForm(DefinitionForm):
    def __init__(self, *args: Any, workload: Workload, **kwargs: Any) -> None:
        definition = workload.definition
        command = definition.command
        initial = workload.spec | {
            "command": shlex.join(command + definition.args)
            if isinstance(command, list)
            else command,
            "env": "\n".join(f"{name}={value}" for name, value in definition.env.items()),
        }
        super().__init__(*args, product=workload.product, initial=initial, **kwargs)
        if any("\n" in value or "\r" in value for value in definition.env.values()):
            self.fields["env"].disabled = True
            self.fields["env"].help_text = "A value has several lines, so edit these by the API."

    def clean_env(self) -> dict[str, str]:
        return {} if self.fields["env"].disabled else super().clean_env()

    @property
    def typed(self) -> dict[str, Any]:
        """Only what was changed, so that a command given as a list stays one."""
        typed = {name: value for name, value in super().typed.items() if self._edited(name)}
        return typed | ({"args": []} if "command" in typed else {})

    def _edited(self, name: str) -> bool:
        if self.fields[name].disabled:
            return False
        before = self.initial.get(name)
        sent = str(self.data.get(name, "")).replace("\r\n", "\n")
        return sent != ("" if before is None else str(before))
