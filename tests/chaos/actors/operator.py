"""The operator and a department's manager: projects, grants, bookings and maintenance."""

import threading
import time
from datetime import UTC, datetime

from tests.chaos.api import Api
from tests.chaos.history import Between, GrantChange, History, LaunchOrder, Period, Project
from tests.chaos.plan import (
    EXTERNAL,
    GRACE,
    PLATFORM_QUOTA,
    SCARCE,
    SECRET_NAME,
    WHOLE,
    largest_grant,
    note_for,
    products_of,
    secret_of,
)

#: A member of no project, who manages the labs' department.
MANAGER = "outsider"
#: Less than the labs' grants can ask for together.
_ALLOCATIONS = {WHOLE: 8, SCARCE: 6}
#: The units that Kueue lends to its project, on top of a grant.
_BORROW = 1
_SETTINGS = {
    "class": {"private": True, "home_size": "1Gi"},
    "kueue": {"local_queue": "team"},
}


def cost_centre_of(project: str) -> str:
    """A spreadsheet would take it for a formula."""
    return f'=SUM(1,"{project}")'


class Operator:
    def __init__(self, api: Api, history: History) -> None:
        self._api, self._history = api, history
        #: By project and product.
        self.grants: dict[tuple[str, str], int] = {}
        self._granting: dict[tuple[str, str], threading.Lock] = {}
        self._department = ""
        #: The portal is 0.1.0, which has no departments, cost centres or personal secrets.
        self.is_first_release = False

    def open_department(self, slug: str) -> None:
        """The labs that are opened after this belong to it."""
        self._department = slug
        self._api.must("POST", "departments/", {"slug": slug, "name": slug})
        self._api.must("POST", f"departments/{slug}/managers/", {"user": MANAGER})
        for product, count in _ALLOCATIONS.items():
            terms = {"product": product, "count": count}
            self._api.must("POST", f"departments/{slug}/allocations/", terms)
        self._history.allocations = _ALLOCATIONS

    def open_project(self, project: Project, count: int, **settings: str) -> str:
        """Make it, with its members, their secrets and its grants. Return its namespace."""
        api, slug = self._api, project.slug
        body = {"slug": slug, "name": slug, "cluster": "sandbox", "grant_grace": GRACE}
        body |= {"storage_allowance": "100Gi"}
        if not self.is_first_release:
            body |= {"cost_centre": cost_centre_of(slug)}
            body |= {"department": self._department or None} if project.role == "lab" else {}
        made = api.must("POST", "projects/", body | _SETTINGS.get(project.role, {}) | settings)
        for user in project.members[:1] if self.is_first_release else project.members:
            api.must("POST", f"projects/{slug}/members/", {"user": user, "role": "member"})
            secret = {"name": SECRET_NAME, "value": secret_of(slug, user)}
            api.must("POST", f"projects/{slug}/secrets/", secret, user=user)
        for product in products_of(project):
            size, borrow = min(count, largest_grant(product)), _BORROW * (project.role == "kueue")
            terms = {"project": slug, "product": product, "count": size, "borrow": borrow}
            answer = api.must("POST", "grants/", terms)
            self.grants[slug, product] = answer.body["id"]
            self._granting[slug, product] = threading.Lock()
            self._note_grant(project, product, size, answer.sent, answer.answered)
        return made.body["namespace"]

    def grant(self, slug: str, product: str, count: int) -> str:
        """Set a grant's size. A grant cannot be for zero units, so it is postponed instead."""
        project = self._history.projects[slug]
        is_managed = project.role == "lab" and product in self._history.allocations
        terms = {"count": count or 1, "starts_at": None if count else "2999-01-01T00:00:00Z"}
        with self._granting[slug, product]:
            path = f"grants/{self.grants[slug, product]}/"
            answer = self._api.ask("PATCH", path, terms, user=MANAGER if is_managed else "operator")
            if answer.status == 200:
                self._note_grant(project, product, count, answer.sent, answer.answered)
            elif answer.outcome != "allocation_exceeded":
                self._history.surprises.append((f"PATCH {path}", str(answer.body)))
        return answer.outcome

    def book(self, order: LaunchOrder, count: int, wait: float, length: float) -> tuple[str, int]:
        """A member asks, and the manager confirms. Return the outcome, and the booking's id."""
        period = _period(order.product, wait, length)
        period.project, period.count = order.project, count
        terms = {"project": order.project, "product": order.product, "count": count}
        answer = self._api.ask("POST", "bookings/", terms | _times(period), user=order.user)
        if answer.status == 201:
            period.id = answer.body["id"]
            answer = self._api.ask("POST", f"bookings/{period.id}/confirm/", user=MANAGER)
            if answer.may_have_acted:
                self._history.bookings.append(period)
        return answer.outcome, period.id if answer.status == 200 else 0

    def plan_maintenance(self, product: str, wait: float, length: float) -> str:
        window = _period(product, wait, length)
        terms = {"cluster": "sandbox", "product": product, "message": note_for("maintenance")}
        answer = self._api.ask("POST", "maintenance-windows/", terms | _times(window))
        if answer.may_have_acted:
            window.id = answer.body.get("id", 0)
            self._history.windows.append(window)
        return answer.outcome

    def planned(self) -> list[Period]:
        """The bookings and maintenance windows that are not over."""
        now, periods = time.time(), self._history.bookings + self._history.windows
        return [each for each in periods if each.id and each.over.earliest > now]

    def cancel(self, period: Period) -> str:
        route = "bookings" if period.project else "maintenance-windows"
        answer = self._api.ask("POST", f"{route}/{period.id}/cancel/")
        period.cancelled = min(period.cancelled, Between(answer.sent, answer.answered))
        return answer.outcome

    def _note_grant(
        self, project: Project, product: str, count: int, sent: float, answered: float
    ) -> None:
        count += _BORROW if count and project.role == "kueue" else 0
        if product == EXTERNAL:
            # There, a grant lowers the platform's quota only once it has begun.
            count = min(count or PLATFORM_QUOTA, PLATFORM_QUOTA)
        self._history.grants.append(GrantChange(project.slug, product, count, sent, answered))


def _period(product: str, wait: float, length: float) -> Period:
    now = time.time()
    return Period(product, now, round(now + wait, 3), round(now + wait + length, 3))


def _times(period: Period) -> dict[str, str]:
    times = {"starts_at": period.starts_at, "ends_at": period.ends_at}
    return {name: datetime.fromtimestamp(at, UTC).isoformat() for name, at in times.items()}
