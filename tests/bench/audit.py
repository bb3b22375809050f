"""How long the audit trail takes to search: `pytest -s tests/bench/audit.py`."""

import statistics
import time

from django.db import connection

ROWS = 1_000_000
FILL = """
    INSERT INTO gpu_auditevent (at, actor, door, action, project, target, before, data)
    SELECT now() - (%(rows)s - n) * interval '30 seconds', 'user' || n %% 499,
           (ARRAY['web', 'api', 'api', 'system'])[1 + n %% 4],
           (ARRAY['workload.launch', 'workload.stop', 'grant.change'])[1 + n %% 3],
           'team' || n %% 101, 'run-' || n, '{}',
           jsonb_build_object('product', 'v100-shared-8g', 'count', n %% 7)
    FROM generate_series(1, %(rows)s) AS n
"""
QUERIES = [
    "",
    "actor=user7",
    "actor=nobody",
    "action=grant.change&project=team5",
    "door=admin",
    "{since}={old}&{until}={old_end}",
    "{search}=launch",
    "{search}=run-1234",
    "{search}=absent",
    "{search}=user7+team5",
    "{search}=launch+stop",
    "{search}=v100&actor=user7&{until}={old}",
]


def test_a_million_events(cast):
    with connection.cursor() as cursor:
        cursor.execute(FILL, {"rows": ROWS})
        cursor.execute("SELECT gin_clean_pending_list('audit_by_word')")
        cursor.execute("ANALYZE gpu_auditevent")
        cursor.execute("SELECT now() - interval '300 days', now() - interval '290 days'")
        old, old_end = (f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in cursor.fetchone())
    client = cast.browser("operator")
    doors = {
        "/admin/gpu/auditevent/": {"search": "q", "since": "since", "until": "until"},
        "/api/v1/audit/": {"search": "search", "since": "from", "until": "to"},
    }
    for url, names in doors.items():
        for query in QUERIES:
            address = f"{url}?{query.format(**names, old=old, old_end=old_end)}"
            print(
                f"{statistics.median(timed(client, address) for _ in range(5)):6.0f} ms {address}"
            )


def timed(client, address):
    began = time.perf_counter()
    assert client.get(address).status_code == 200
    return (time.perf_counter() - began) * 1000
