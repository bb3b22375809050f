"""OpenSSH public keys, as people paste them."""

import base64
import binascii

from gpu.rules.refusals import BadValue

MAX_KEYS = 20
MAX_KEY_LENGTH = 4096

_TYPES = (
    *("ssh-ed25519", "ssh-rsa", "sk-ssh-ed25519@openssh.com", "sk-ecdsa-sha2-nistp256@openssh.com"),
    *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)),
)


def clean_ssh_keys(entries: list[str]) -> list[str]:
    """An entry may be a whole `authorized_keys` file."""
    text = "\n".join(entries).replace("\ufeff", "")
    if "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text:
        raise BadValue("This is a private key: keep it to yourself. Paste the .pub file instead.")
    if "BEGIN SSH2 PUBLIC KEY" in text:
        raise BadValue("This key is in PuTTY's form. Convert it with `ssh-keygen -i -f FILE`.")
    lines = [(number, line.split()) for number, line in enumerate(text.splitlines(), 1)]
    keys = [_key(number, words) for number, words in lines if words and words[0][0] != "#"]
    if len(keys) > MAX_KEYS:
        raise BadValue(f"Give at most {MAX_KEYS} keys.")
    return list(dict.fromkeys(keys))


def _key(number: int, words: list[str]) -> str:
    line = " ".join(words)
    if words[0] not in _TYPES or len(words) < 2 or not line.isprintable():
        raise BadValue(f"Line {number} is not a public key. One starts like “ssh-ed25519 AAAA”.")
    if len(line) > MAX_KEY_LENGTH or not _is_whole(words[0], words[1]):
        raise BadValue(f"The key on line {number} is damaged. It has to be on one line, whole.")
    return line


def _is_whole(kind: str, encoded: str) -> bool:
    """A key is a run of length-prefixed fields, of which the first repeats its type."""
    try:
        rest = base64.b64decode(encoded, validate=True)
    except (binascii.Error, ValueError):
        return False
    parts = []
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        if end > len(rest):
            return False
        parts.append(rest[4:end])
        rest = rest[end:]
    return len(parts) >= 2 and parts[0] == kind.encode()
