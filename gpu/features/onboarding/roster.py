"""A class's roster, as a learning platform exports it, read as one project's sheet of members.

A project's admins may import one, although they cannot otherwise make accounts. So a new account is
named by its mail address, which only that address's owner can sign in as. A teacher can then never
take a user name that an operator might later give a role to.
"""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from gpu.features.onboarding import members
from gpu.features.onboarding.batch import ImportOptions
from gpu.features.onboarding.files import import_tables
from gpu.features.onboarding.report import ImportReport
from gpu.features.onboarding.sheets.grids import Unreadable
from gpu.features.onboarding.sheets.tables import Layout, Row, SheetTable, read_tables
from gpu.models import Actor, Membership, Project
from gpu.rules.refusals import Invalid
from gpu.rules.states import Role
from gpu.rules.text import names
from gpu.selectors.permissions import require_project_admin

MAX_STUDENTS = 2000

_COLUMNS = members.LAYOUT.columns
LAYOUT = Layout(
    "students",
    {name: _COLUMNS[name] for name in _COLUMNS if name not in ("project", "role")}
    | {
        "user": [*_COLUMNS["user"], "sis login id", "login id"],
        "name": [*_COLUMNS["name"], "student", "student name"],
        "availability": [],
    },
    needs=[["email", "user"]],
    significant_columns=[],
)

#: Canvas has a row for the assignments' points, and one for its "Student View" account.
_NOT_PEOPLE = {"points possible", "student, test", "test student"}
#: The login that Canvas makes up for that account: a SHA-1 digest.
_CANVAS_TEST_LOGIN = re.compile("[0-9a-f]{40}")


@dataclass(frozen=True)
class RosterOptions:
    hints: ImportOptions
    #: Makes an address of a user name, for a file that has no addresses.
    domain: str = ""
    #: For each row that has no end of its own. A member who has been given longer keeps that.
    ends_at: datetime | None = None


def import_roster(
    *,
    actor: Actor,
    project: Project,
    content: bytes,
    name: str,
    options: RosterOptions,
    dry_run: bool = False,
    as_previewed: str = "",
) -> ImportReport:
    """Add or update the file's people, all or none. No role changes, and nobody is removed."""
    require_project_admin(actor, project)
    options = replace(options, domain=options.domain.strip().removeprefix("@").lower())
    if options.domain and not names.SUBDOMAIN.fullmatch(options.domain):
        raise Invalid({"domain": "Give what follows the @ in an address, such as example.edu."})
    report, hints = ImportReport(), options.hints
    (table,) = read_tables(
        content, [LAYOUT], report.remarks, sheet=hints.sheet, encoding=hints.encoding
    )
    if len(table.rows) > MAX_STUDENTS:
        raise Unreadable(f"A roster has at most {MAX_STUDENTS:,} rows. Split it.")

    admins = _accounts(project.memberships.filter(role=Role.ADMIN))
    end = options.ends_at
    extended = _accounts(project.memberships.filter(ends_at__gt=end)) if end else set()
    rows, skipped = [], []
    for row in table.rows:
        member = _as_member(row, project, options.domain)
        account = {text.lower() for text in members.account_in(member) if text}
        if _is_placeholder(row) or account & admins:
            skipped.append(str(row.number))
        elif end and not row["ends"] and not account & extended:
            rows.append(replace(member, cells={**member.cells, "ends": end.isoformat()}))
        else:
            rows.append(member)
    if skipped:
        report.remarks.append(
            f"These rows were left out, as they are admins or not students: {', '.join(skipped)}."
        )
    if not settings.OIDC_ISSUER:
        report.remarks.append(
            "This portal has no single sign-on, so an operator has to give any new account a "
            "password."
        )
    tables = [SheetTable(members.LAYOUT, table.title, rows)]
    import_tables(actor, tables, name, hints, report, dry_run, as_previewed)
    if any("user" in line.errors for line in report.errors) and not options.domain:
        report.remarks.insert(0, "If the file has only user names, give the students' mail domain.")
    return report


def _accounts(memberships: QuerySet[Membership]) -> set[str]:
    """Return the user names and addresses by which a row can mean one of these members."""
    pairs = memberships.values_list("user__username", "user__email")
    return {text.lower() for pair in pairs for text in pair}


def _is_placeholder(row: Row) -> bool:
    name = row["name"] or f"{row['first_name']} {row['last_name']}".strip()
    is_unknown = not row["user"] or bool(_CANVAS_TEST_LOGIN.fullmatch(row["user"]))
    is_nobody = is_unknown and not (name or row["email"])
    # Blackboard lists its preview account, and students who have withdrawn.
    is_absent = row["user"].endswith("_previewuser") or row["availability"].lower() == "no"
    return is_nobody or is_absent or name.lower() in _NOT_PEOPLE


def _as_member(row: Row, project: Project, domain: str) -> Row:
    user, address = row["user"], row["email"]
    if not address and "@" in user:
        address = user
    elif not address and user and domain:
        address = f"{user}@{domain}"
    cells = {"project": project.slug, "role": "", "user": "" if address else user, "email": address}
    return replace(row, cells={**row.cells, **cells})
