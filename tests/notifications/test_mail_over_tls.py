"""The connections in docs/operating/notifications.md, to a server that asks for a password."""

import environ
import pytest
from aiosmtpd.smtp import AuthResult

from gpu.models import Delivery
from portal.sandbox.services.certificates import Certificates

LOGIN = (b"portal@example.org", b"p@ss/w:rd+%")
IN_A_URL = "portal%40example.org:p%40ss%2Fw%3Ard+%25"

either_way = pytest.mark.parametrize("scheme", ["smtp+tls", "smtp+ssl"])


@pytest.fixture
def certificates(tmp_path, monkeypatch):
    """Issues a certificate for some names, from a new authority that the portal trusts."""

    def issue(*names):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        issued = Certificates.load_or_create(folder, names)
        monkeypatch.setenv("SSL_CERT_FILE", str(issued.authority))
        return issued

    return issue


@pytest.fixture
def serve(smtp):
    """Restart the server with the scheme's kind of TLS. Return the logins that it is shown."""

    def restart(scheme, issued):
        logins = []

        def authenticate(server, session, envelope, mechanism, login):
            logins.append((login.login, login.password))
            return AuthResult(success=logins[-1] == LOGIN, handled=False)

        context = issued.server_context()
        options = {
            "smtp": {"auth_require_tls": False},
            "smtp+tls": {"tls_context": context, "require_starttls": True, "auth_required": True},
            # aiosmtpd counts only STARTTLS as encryption.
            "smtp+ssl": {"ssl_context": context, "auth_require_tls": False},
        }
        smtp.stop()
        smtp.start(authenticator=authenticate, **options[scheme])
        return logins

    return restart


@pytest.fixture
def use(smtp, settings):
    def configure(scheme, login=IN_A_URL):
        settings.EMAIL_URL = f"{scheme}://{login}@127.0.0.1:{smtp.port}"
        settings.EMAIL_USE_TLS = settings.EMAIL_USE_SSL = False
        for name, value in environ.Env.email_url_config(settings.EMAIL_URL).items():
            setattr(settings, name, value)

    return configure


def outage():
    """The error of the one mail, which must still be waiting."""
    return Delivery.objects.waiting().get().error


@either_way
@pytest.mark.parametrize(
    ("fault", "words"),
    [("another name", "mismatch"), ("unknown authority", "SSL_CERT_FILE")],
)
def test_mail_and_password_wait_for_a_certificate_that_can_be_trusted(
    smtp, certificates, serve, use, tell, work, scheme, fault, words
):
    use(scheme)
    logins = serve(
        scheme, certificates("mail.example.org" if fault == "another name" else "127.0.0.1")
    )
    if fault == "unknown authority":
        certificates("127.0.0.1")
    tell("tenant")
    work()
    assert (logins, smtp.mails) == ([], [])
    assert "Its certificate was refused" in outage()
    assert words in outage()

    logins = serve(scheme, certificates("127.0.0.1"))
    work(seconds=5)
    assert (logins, [mail["To"] for mail in smtp.mails]) == ([LOGIN], ["tenant@example.org"])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("smtp+tls", "smtp"),
        ("smtp+tls", "smtp+ssl"),
        ("smtp+ssl", "smtp+tls"),
        ("smtp", "smtp+tls"),
    ],
)
def test_the_wrong_kind_of_tls_is_explained_and_never_falls_back(
    smtp, certificates, serve, use, tell, work, settings, ours, theirs
):
    logins = serve(theirs, certificates("127.0.0.1"))
    use(ours)
    if theirs == "smtp+ssl":
        # Each side waits for the other to speak first.
        settings.EMAIL_TIMEOUT = 0.2
    tell("tenant")
    work()
    assert (logins, smtp.mails) == ([], [])
    assert "smtp+tls:// for STARTTLS" in outage()


def test_a_wrong_password_loses_no_mail_and_is_not_shown(certificates, serve, use, tell, work):
    serve("smtp+tls", certificates("127.0.0.1"))
    tell("tenant")
    for typed, words in {"hunter2": "535", "h%C3%BCnter2": "must be ASCII"}.items():
        use("smtp+tls", f"portal:{typed}")
        work(minutes=10)
        assert words in outage()
        assert not any(part in outage() for part in ("nter2", "xfc", "ü"))


def test_a_server_that_asks_for_a_login_only_at_the_recipient_loses_no_mail(smtp, tell, work):
    smtp.answers = {"tenant@example.org": "530 5.7.0 Authentication required"}
    tell("tenant")
    work()
    assert outage() == "The mail server cannot be used: 530 5.7.0 Authentication required"
