"""A year of past workloads, cloned in SQL from those that projects have now.

What the portal would have deleted by now, at its default retention, is not made.
"""

from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.utils import timezone

from gpu.models import LedgerChange, Run, Workload
from gpu.models.usage.ledger_sums import ledger_start, sum_next_period
from gpu.models.usage.reading_packs import add_selected_readings, prune_readings, unpack_readings
from gpu.rules.usage.buckets import RETENTION
from gpu.rules.usage.periods import months_between, start_of_day
from gpu.selectors.usage.statements import billing_month

# A tenth go to the first project. Each lasts from ten minutes to about ten hours, two on average.
_PLAN = """
CREATE TEMPORARY TABLE past AS
WITH models AS MATERIALIZED (
    SELECT row_number() OVER (ORDER BY project_id) AS place, project_id,
        array_agg(id) AS workloads,
        ARRAY(SELECT user_id FROM gpu_membership m WHERE m.project_id = w.project_id) AS members
    FROM gpu_workload w WHERE project_id = ANY(%(projects)s) AND run_id IS NOT NULL
        AND state IN ('pending', 'running')
    GROUP BY project_id
), drawn AS MATERIALIZED (
    SELECT n, CASE WHEN n %% 10 = 0 THEN 1 ELSE 1 + floor(random() * %(size)s) END AS place,
        now() - interval '11 hours' - interval '364 days' * (%(count)s - n) / %(count)s AS began,
        interval '10 minutes' + interval '10 hours' * random() ^ 4 AS length, random() AS luck
    FROM generate_series(1, %(count)s) AS n
)
SELECT gen_random_uuid() AS new_workload, gen_random_uuid() AS new_run,
    'past-' || n + %(before)s AS new_name, began, began + length AS ended,
    workloads[1 + floor(random() * cardinality(workloads))] AS model,
    members[1 + floor(random() * cardinality(members))] AS member,
    (ARRAY['stopped', 'failed', 'released', 'succeeded'])[fate] AS outcome,
    (ARRAY['requested', 'exited_with_error', 'requested', 'completed'])[fate] AS cause
FROM drawn JOIN models USING (place), width_bucket(luck, ARRAY[0, 0.03, 0.15, 0.5]::float[]) AS fate
ORDER BY n
"""
_WORKLOAD = {
    "id": "new_workload",
    "run_id": "new_run",
    "name": "new_name",
    "owner_id": "member",
    "created_at": "began",
    "state_since": "ended",
    "state": "outcome",
    "reason": "cause",
    "message": "'It is over, and its GPU has been given back.'",
    "due_at": "NULL",
}
_RUN = {
    "id": "new_run",
    "workload_id": "new_workload",
    **dict.fromkeys(["admitted_at", "activated_at", "held_from", "running_since"], "began"),
    **dict.fromkeys(["held_until", "preserved_at", "ended_at", "measured_at"], "ended"),
    "log_tail": "CASE WHEN ended > now() - %(LOGS)s THEN repeat(E'loss 0.25\\n', 99) ELSE '' END",
}
_MADE = "past JOIN gpu_workload w ON w.id = new_workload"
_TRACES = [
    f"""
    INSERT INTO gpu_hold (run_id, pod_uid, project_id, product_id, member_id, units, is_gpu,
        started_at, ended_at, seen_at, is_estimated, is_sample, is_watched)
    SELECT new_run, new_run, project_id, product_id, member, units, true,
        began, ended, ended, false, false, false
    FROM {_MADE} ORDER BY began
    """,
    """
    INSERT INTO gpu_workloadevent (workload_id, at, state, reason, message, detail)
    SELECT new_workload, step.*, 'A sentence on what happened to it.', '' FROM past, LATERAL (VALUES
        (began, 'pending', 'submitting'), (began, 'pending', 'starting'),
        (began, 'running', 'ready'), (ended, 'releasing', cause), (ended, outcome, cause)
    ) AS step
    WHERE ended > now() - %(TIMELINE)s
    """,
    f"""
    INSERT INTO gpu_auditevent (at, action, actor, door, project, target, before, data)
    SELECT deed.*, username, 'api', slug, new_name, '{{}}', jsonb_build_object('units', units)
    FROM {_MADE} JOIN gpu_project p ON p.id = project_id JOIN gpu_user u ON u.id = member,
        LATERAL (VALUES (began, 'workload.launch'), (ended, 'workload.release')) AS deed (at, name)
    WHERE deed.name = 'workload.launch' OR cause = 'requested' ORDER BY began
    """,
    f"""
    INSERT INTO gpu_notice (id, topic, key, project_id, title, body, path, data, raised_at)
    SELECT new_run, 'finished', new_workload, project_id, new_name || ' has finished', message,
        '/workloads/' || new_workload || '/', '{{}}', ended
    FROM {_MADE} WHERE cause <> 'requested'
    """,
    """
    INSERT INTO gpu_notification (notice_id, user_id, read_at)
    SELECT new_run, member, CASE WHEN ended < now() - interval '7 days' THEN ended END
    FROM past WHERE cause <> 'requested' AND ended > now() - %(NOTIFICATIONS)s
    """,
    """
    INSERT INTO gpu_delivery (notice_id, user_id, state, attempts, tried_at, error, in_outage)
    SELECT new_run, member, 'sent', 1, ended, '', false
    FROM past WHERE cause <> 'requested' AND ended > now() - %(NOTIFICATIONS)s
    """,
]
# Those that run now began up to a week ago. The first of each project is the oldest.
_AGE = """
WITH aged AS (
    UPDATE gpu_run r
    SET measured_at = now(),
        held_from = now() - interval '7 days' * CASE WHEN name LIKE '%%0' THEN 1 ELSE random() END
    FROM gpu_workload w
    WHERE w.run_id = r.id AND w.project_id = ANY(%(projects)s) AND state = 'running'
        AND held_from >= admitted_at - interval '1 minute'
    RETURNING r.id, held_from
), entered AS (
    UPDATE gpu_hold SET started_at = held_from FROM aged WHERE run_id = aged.id
)
INSERT INTO past (new_run, began, ended) SELECT id, held_from, now() FROM aged
"""
# One run in ten uses little of its GPU, as do the first project's live ones, so that
# right-sizing has something to report at any size.
_READINGS = """
SELECT %(width)s::int, start, project_id, id, false, 1, share, mib, seconds,
    seconds * load, 100 * load, seconds, seconds * mib * load, mib * load, mib * load
FROM (
    SELECT id, project_id, began, ended, (terms->'compute_percent')::float / 100 AS share,
        (terms->'memory_mib')::float AS mib,
        CASE WHEN hashtext(id::text) %% 10 = 0 OR (project_id = %(first)s AND ended_at IS NULL)
            THEN 0.06 ELSE 0.7 END AS load
    FROM past JOIN gpu_run ON id = new_run WHERE ended > now() - %(kept)s OFFSET 0
) AS runs,
    generate_series(
        date_bin(%(step)s, greatest(began, now() - %(kept)s), 'epoch'), ended, %(step)s
    ) AS start,
    date_part('epoch', least(ended, start + %(step)s) - greatest(began, start)) AS seconds
"""
# The months that are due, closed as a worker would have closed them, which would take it minutes.
# Each workload is charged to the month in which it began.
_STATEMENTS = [
    """
    INSERT INTO gpu_statement (project_id, month, starts_at, ends_at, currency, project_name,
        cost_centre, department_id, department_slug, department_name, closed_at)
    SELECT p.id, month.*, %(currency)s::text, p.name, p.cost_centre, d.id, coalesce(d.slug, ''),
        coalesce(d.name, ''), month.ends_at
    FROM gpu_project p LEFT JOIN gpu_department d ON d.id = p.department_id,
        unnest(%(days)s::date[], %(starts)s::timestamptz[], %(ends)s::timestamptz[])
            AS month (first_day, starts_at, ends_at)
    ON CONFLICT DO NOTHING
    """,
    f"""
    INSERT INTO gpu_statementline (statement_id, member_id, username, product_slug, product_name,
        workload_id, workload_name, is_preemptible, price, is_estimated, is_sample,
        unit_hours, cost)
    SELECT s.id, member, username, p.slug, p.name, w.id, w.name, false, 2, false, false,
        hours, 2 * hours
    FROM {_MADE} JOIN gpu_user u ON u.id = member JOIN gpu_product p ON p.id = product_id
        JOIN gpu_statement s ON s.project_id = w.project_id
            AND began >= starts_at AND began < ends_at,
        LATERAL (SELECT extract(epoch FROM ended - began) / 3600) AS length (hours)
    ORDER BY s.id, username, p.slug, w.name
    """,
]


def add_past(projects, count):
    """Each project needs a member, and a workload that holds a GPU. Call it in a transaction."""
    values = {name: timedelta(days) for name, days in settings.KEEP_DAYS.items()} | {
        "projects": [project.pk for project in projects],
        "first": projects[0].pk,
        "size": len(projects),
        "count": count,
        "before": Workload.objects.count(),
    }
    statements = [
        # A collection would otherwise update the same runs and packs, and could deadlock with this.
        "SELECT FROM gpu_metricsstatus FOR UPDATE",
        _PLAN,
        "ANALYZE past",
        _cloning(Workload, _WORKLOAD, "gpu_workload old ON old.id = model"),
        _cloning(Run, _RUN, "gpu_workload w ON w.id = model JOIN gpu_run old ON old.id = w.run_id"),
        *_TRACES,
        _AGE,
    ]
    with connection.cursor() as cursor:
        cursor.execute("SELECT setseed(0)")
        for statement in statements:
            cursor.execute(statement, values)
        for statement in _STATEMENTS:
            cursor.execute(statement, _due_months())
        _add_readings(values)
        cursor.execute("DROP TABLE past")
    # The caller may have turned off triggers, one of which notes the ledger's changes.
    LedgerChange.objects.create(since=ledger_start())
    sum_ledger()


def sum_ledger():
    while sum_next_period(start_of_day(timezone.now(), settings.ACCOUNTING_TIME_ZONE)):
        pass


def _due_months():
    every = months_between(ledger_start(), timezone.now(), settings.ACCOUNTING_TIME_ZONE)
    months = [month for days in every if (month := billing_month(days.first)).is_due]
    return {
        "days": [month.first_day for month in months],
        "starts": [month.starts_at for month in months],
        "ends": [month.ends_at for month in months],
        "currency": settings.CURRENCY,
    }


def _add_readings(values):
    for width, kept in RETENTION.items():
        step = timedelta(seconds=width)
        add_selected_readings(_READINGS, values | {"width": width, "kept": kept, "step": step})
    unpack_readings(timezone.now())
    prune_readings(timezone.now())


def _cloning(model, changes, source):
    columns = [field.column for field in model._meta.concrete_fields if not field.generated]
    values = (changes.get(column, f'old."{column}"') for column in columns)
    return f"""
        INSERT INTO {model._meta.db_table} ("{'", "'.join(columns)}")
        SELECT {", ".join(values)} FROM past JOIN {source} ORDER BY began
    """
