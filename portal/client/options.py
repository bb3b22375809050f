"""Options that several commands share, and the checks on what is typed into them."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from gpu.rules.durations import typed_duration
from gpu.rules.names import LABEL
from gpu.rules.refusals import BadValue
from gpu.rules.sshkeys import clean_ssh_keys


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_project(parser: ArgumentParser, help_text: str = "only this project") -> None:
    parser.add_argument("-p", "--project", type=_slug, help=help_text)


def add_queue(parser: ArgumentParser) -> None:
    parser.add_argument("--queue", action="store_true", help="wait for quota if there is none free")


def add_workload(parser: ArgumentParser) -> None:
    parser.add_argument("workload", metavar="NAME", help="the workload's name or id")
    add_project(parser, "needed if the name is used in several projects")
    add_json(parser)


def duration(text: str) -> int:
    try:
        return typed_duration(text)
    except BadValue as error:
        raise ArgumentTypeError(str(error)) from None


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError("Write NAME=value.")
    return name, value


def mount(text: str) -> dict[str, object]:
    name, _, path = text.removesuffix(":ro").partition(":")
    return {"name": name, "read_only": text.endswith(":ro")} | ({"path": path} if path else {})


def public_keys(file: str) -> list[str]:
    """Checked here as well as by the portal, so that a private key never leaves this machine."""
    try:
        return clean_ssh_keys([Path(file).expanduser().read_text("utf-8", "replace")])
    except OSError as error:
        raise ArgumentTypeError(f"{file} cannot be read: {error.strerror}.") from None
    except BadValue as error:
        raise ArgumentTypeError(str(error)) from None


def _slug(text: str) -> str:
    if not LABEL.fullmatch(text):
        raise ArgumentTypeError("Give the project's short name, as `gpu-portal quota` shows it.")
    return text
