"""Plain-text mail, through the server that EMAIL_URL names."""

import smtplib
import ssl
from contextlib import suppress
from email.header import Header
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage, get_connection
from django.core.mail.backends.base import BaseEmailBackend
from django.urls import reverse
from django.utils import timezone

from gpu.models import Notice, User
from gpu.rules.notifications.deliveries import Outage, Rejected, Undelivered, late_note
from gpu.rules.notifications.notices import one_line

#: The server wants STARTTLS or a login first. Some say so only once they are given a recipient.
_LOGIN_REQUIRED = 530
#: What happens if only one side starts with TLS, or if the server does not offer STARTTLS.
_WRONG_KIND_OF_TLS = (ssl.SSLError, smtplib.SMTPNotSupportedError, smtplib.SMTPServerDisconnected)
_UNUSABLE = "The mail server cannot be used:"


def send(notice: Notice, user: User) -> None:
    if not settings.EMAIL_URL:
        raise Outage("Mail is off: EMAIL_URL is not set for the worker.")
    connection = get_connection()
    try:
        _open(connection)
        connection.send_messages([_compose(notice, user)])
    except (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError, ValueError) as error:
        if (code := _reply(error)[0]) == _LOGIN_REQUIRED:
            raise _outage(error) from error
        kind = Undelivered if 400 <= code < 500 else Rejected
        raise kind(f"The mail server did not take it: {_error_text(error)}") from error
    except OSError as error:
        raise _outage(error) from error
    finally:
        # A mail that the server accepted counts as sent, even if closing the connection fails.
        with suppress(OSError):
            connection.close()


def _open(connection: BaseEmailBackend) -> None:
    try:
        connection.open()
    except ssl.SSLCertVerificationError as error:
        raise Outage(
            f"{_UNUSABLE} Its certificate was refused: {error.verify_message.rstrip('.')}. "
            "EMAIL_URL must use a name that is on the certificate. For a private certificate "
            "authority, set SSL_CERT_FILE."
        ) from error
    except _WRONG_KIND_OF_TLS as error:
        raise Outage(
            f"{_UNUSABLE} {_error_text(error).rstrip('.')}. Check that EMAIL_URL fits the port: "
            "smtp+tls:// for STARTTLS, usually on 587, or smtp+ssl:// for TLS, usually on 465."
        ) from error
    except UnicodeEncodeError:
        # The error's own text would quote a character of the password.
        raise Outage(
            f"{_UNUSABLE} The user name and password in EMAIL_URL must be ASCII."
        ) from None
    except (OSError, ValueError) as error:
        # `send` would blame a ValueError on this message.
        raise _outage(error) from error


def _outage(error: Exception) -> Outage:
    return Outage(f"{_UNUSABLE} {_error_text(error)}")


def _compose(notice: Notice, user: User) -> EmailMessage:
    late = late_note(notice.raised_at, timezone.now())
    where = f"[{notice.project}] " if notice.project else ""
    footer = f"-- \nChoose what you get: {settings.PORTAL_URL}{reverse('notification-settings')}"
    return EmailMessage(
        subject=_encode_subject(f"{where}{'Delayed: ' if late else ''}{notice.title}"),
        body="\n\n".join(filter(None, [late, notice.title, notice.body, notice.url, footer])),
        to=[user.email],
        headers={
            # The same on every attempt, so that a mailbox can drop duplicates.
            "Message-ID": f"<{notice.pk}.{user.pk}@{urlsplit(settings.PORTAL_URL).hostname}>",
            "Auto-Submitted": "auto-generated",
        },
    )


def _encode_subject(subject: str) -> str:
    """Encode the subject if needed. Mail clients would decode text that looks like `=?...?=`."""
    if subject.isascii() and "=?" not in subject:
        return subject
    return " ".join(Header(subject, "utf-8", header_name="Subject").encode().split())


def _reply(error: Exception) -> tuple[int, bytes | str]:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return next(iter(error.recipients.values()))
    if isinstance(error, smtplib.SMTPResponseException):
        return error.smtp_code, error.smtp_error
    return 0, str(error)


def _error_text(error: Exception) -> str:
    code, text = _reply(error)
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return one_line(f"{code or ''} {text}")
