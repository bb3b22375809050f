"""Encryption of stored credentials. The first key encrypts; every key may decrypt."""

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings


class Undecryptable(Exception):
    def __init__(self) -> None:
        super().__init__("None of ENCRYPTION_KEYS opens the stored credentials. Enter them again.")


def _keys() -> MultiFernet:
    return MultiFernet([Fernet(key) for key in settings.ENCRYPTION_KEYS])


def encrypt(text: str) -> str:
    return _keys().encrypt(text.encode()).decode()


def decrypt(sealed: str) -> str:
    try:
        return _keys().decrypt(sealed).decode()
    except InvalidToken:
        raise Undecryptable from None


def resealed(sealed: str) -> str:
    """The same text under the first key. Unchanged if it is under that one already."""
    try:
        Fernet(settings.ENCRYPTION_KEYS[0]).decrypt(sealed)
    except InvalidToken:
        return encrypt(decrypt(sealed))
    return sealed
