from allauth.account.adapter import DefaultAccountAdapter
from django.http import HttpRequest


class ClosedSignUp(DefaultAccountAdapter):  # type: ignore[misc]
    """Operators make accounts."""

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False
