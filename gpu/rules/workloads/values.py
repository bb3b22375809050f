"""Checks on single values of a launch, such as its command or its variables."""

import posixpath
import re

from gpu.rules.refusals import BadValue
from gpu.rules.storage.mounts import HOME
from gpu.rules.text import quantities

MAX_COMMAND_BYTES = 32 * 1024
MAX_COMMAND_WORDS = 256
MAX_ENV_ENTRIES = 100
MAX_ENV_BYTES = 64 * 1024
MAX_PATH_BYTES = 1024

_ENV_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_HEALTH_PATH = re.compile(r"/[!-~]{0,255}")

#: These choose which GPUs a container sees, or lift the limits of its share.
_RESERVED_ENV = re.compile(
    r"(NVIDIA|AMD)_VISIBLE_DEVICES|NVIDIA_MIG_\w+_DEVICES|NVIDIA_IMEX_CHANNELS|LD_PRELOAD"
    r"|CUDA_DISABLE_CONTROL|CUDA_DEVICE_(MEMORY|SM)_\w+|CUDA_OVERSUBSCRIBE|CUDA_MPS_\w+"
    r"|GPU_CORE_UTILIZATION_POLICY"
)


def clean_command(command: str | list[str] | None) -> str | list[str] | None:
    if isinstance(command, str):
        # Browsers and Windows editors end lines with CRLF, which /bin/sh reads as part of a word.
        script = command.replace("\r\n", "\n")
        check_words([script])
        return script if script.strip() else None
    if command and not command[0].strip():
        raise BadValue("The first item of a command names the program, and cannot be empty.")
    return check_words(command) if command else None


def clean_args(args: list[str], command: str | list[str] | None) -> list[str]:
    if args and isinstance(command, str) and command.strip():
        raise BadValue("A shell command takes no separate arguments. Put them in the command.")
    return check_words(args)


def clean_working_dir(given: str, brings_code: bool) -> str:
    path = given.strip()
    if text_size(path) > MAX_PATH_BYTES or not path.isprintable():
        raise BadValue(f"Give a folder's path, on one line and of at most {MAX_PATH_BYTES} bytes.")
    if path == "~" or path.startswith("~/"):
        path = HOME + path[1:]
    if path and not path.startswith("/") and not brings_code:
        raise BadValue(f"Give a full path, such as {HOME} or /mnt/data.")
    return path and posixpath.normpath(re.sub("^/+", "/", path))


def clean_secret_env(secret_env: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    if twice := sorted(secret_env.keys() & env.keys()):
        raise BadValue(f"{twice[0][:40]} is set as an ordinary variable too.")
    return {variable: name.strip() for variable, name in clean_env(secret_env).items()}


def clean_public(public: bool, port: int | None) -> bool:
    if public and port is None:
        raise BadValue("A public service needs a port to be reached on.")
    return public


def clean_health_path(path: str, port: int | None) -> str:
    if path and port is None:
        raise BadValue("A health path needs a port to ask on.")
    if path and not _HEALTH_PATH.fullmatch(path):
        raise BadValue("Give a path that starts with “/” and has no spaces, such as /healthz.")
    return path


def check_words(words: list[str]) -> list[str]:
    if len(words) > MAX_COMMAND_WORDS:
        raise BadValue(f"Give at most {MAX_COMMAND_WORDS} items.")
    if sum(map(text_size, words)) > MAX_COMMAND_BYTES:
        raise BadValue(
            f"This is longer than {MAX_COMMAND_BYTES // 1024} KiB. Put the script in the image."
        )
    return words


def clean_env(env: dict[str, str]) -> dict[str, str]:
    if len(env) > MAX_ENV_ENTRIES:
        raise BadValue(f"Set at most {MAX_ENV_ENTRIES} variables.")
    if sum(text_size(name) + text_size(value) for name, value in env.items()) > MAX_ENV_BYTES:
        raise BadValue(f"The variables together are longer than {MAX_ENV_BYTES // 1024} KiB.")
    for name in env:
        if not _ENV_NAME.fullmatch(name):
            raise BadValue(
                f"“{name[:40]}” is not a variable name. Use up to 128 letters, digits and "
                "underscores, with no digit first."
            )
        if _RESERVED_ENV.fullmatch(name):
            raise BadValue(f"{name} is reserved: the cluster uses it to give you your GPU.")
    return env


def has_invalid_characters(text: str) -> bool:
    """Return True if the text has a NUL or a lone surrogate, which no process can be given."""
    return bool(re.search("[\0\ud800-\udfff]", text))


def text_size(text: str) -> int:
    if has_invalid_characters(text):
        raise BadValue("This holds a NUL or a broken character, which a process cannot be given.")
    return len(text.encode())


def check_at_most(amount: str, largest: str) -> str:
    if quantities.parse(amount) > quantities.parse(largest):
        raise BadValue(f"This product allows at most {largest}, and {amount} is more.")
    return amount


def check_range(value: int | None, low: int, high: int, what: str) -> int | None:
    if value is not None and not low <= value <= high:
        raise BadValue(f"{what} is a number from {low} to {high}.")
    return value
