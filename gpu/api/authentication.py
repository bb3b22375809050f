from datetime import timedelta
from typing import Any

from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from gpu.models import ApiToken, User

#: A token's last use is recorded this coarsely, so that polling writes nothing.
_USE_RESOLUTION = timedelta(minutes=5)
_NEEDED = [
    *("expires_at", "last_used_at", "read_only", "project"),
    *("user__username", "user__is_active", "user__is_staff"),
]


class BearerToken(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ApiToken] | None:
        header = get_authorization_header(request).decode("latin-1")
        if not header:
            return None
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise AuthenticationFailed("Send the token as “Authorization: Bearer TOKEN”.")
        tokens = ApiToken.objects.select_related("user").only(*_NEEDED)
        token = tokens.filter(digest=ApiToken.digest_of(secret.strip())).first()
        if token is None or not token.user.is_active:
            raise AuthenticationFailed("This token is not valid. It may have been revoked.")
        if token.is_expired:
            raise AuthenticationFailed("This token has expired. Make a new one.")
        now = timezone.now()
        if token.last_used_at is None or now - token.last_used_at > _USE_RESOLUTION:
            ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class SignedIn(BasePermission):
    """What a person may do is for the actions to decide. This only holds a token to its kind."""

    message = "This token is read-only."

    def has_permission(self, request: Request, view: Any) -> bool:
        read_only = isinstance(request.auth, ApiToken) and request.auth.read_only
        return request.user.is_authenticated and (request.method in SAFE_METHODS or not read_only)
