"""Asking the system's resolver about a name. Nothing is connected to."""

import socket


def resolves(host: str) -> bool:
    try:
        return bool(socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False
