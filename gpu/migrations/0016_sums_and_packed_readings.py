import django.contrib.postgres.fields
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

NOTE_LEDGER_CHANGES = """
CREATE FUNCTION gpu_note_ledger_change() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF (OLD.started_at, OLD.project_id, OLD.product_id, OLD.member_id, OLD.units,
            OLD.is_gpu, OLD.is_estimated, OLD.is_sample, OLD.is_preemptible)
        IS DISTINCT FROM (NEW.started_at, NEW.project_id, NEW.product_id, NEW.member_id, NEW.units,
            NEW.is_gpu, NEW.is_estimated, NEW.is_sample, NEW.is_preemptible)
    THEN
        INSERT INTO gpu_ledgerchange (since) VALUES (least(OLD.started_at, NEW.started_at));
    ELSIF OLD.ended_at IS DISTINCT FROM NEW.ended_at THEN
        INSERT INTO gpu_ledgerchange (since) VALUES (least(OLD.ended_at, NEW.ended_at));
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER note_ledger_change AFTER INSERT OR UPDATE OR DELETE ON gpu_hold
    FOR EACH ROW EXECUTE FUNCTION gpu_note_ledger_change();
"""
COLUMNS = "measured, used, memory_measured, memory_used, memory_time, peak_percent, peak_mib"
SUMS = """
    sum(seconds * units * share), sum(busy_seconds * units * share),
    sum(memory_seconds * units * memory_mib), sum(mib_seconds * units),
    sum(memory_seconds * units), max(peak_percent), max(peak_mib)
"""
SUM_READINGS = f"""
WITH recent AS (
    SELECT reading.*, project_id, cluster_id
    FROM gpu_reading reading
    JOIN gpu_run run ON run.id = run_id JOIN gpu_project project ON project.id = project_id
    WHERE start >= (SELECT max(start) FROM gpu_reading) - interval '32 days'
), of_clusters AS (
    INSERT INTO gpu_clusterreadingsum (width, start, cluster_id, of_card, {COLUMNS})
    SELECT width, start, cluster_id, of_card, {SUMS} FROM recent GROUP BY 1, 2, 3, 4
)
INSERT INTO gpu_projectreadingsum (width, start, project_id, {COLUMNS})
SELECT width, start, project_id, {SUMS} FROM recent WHERE NOT of_card GROUP BY 1, 2, 3
UNION ALL
SELECT 86400, date_bin('1 day', start, 'epoch'), project_id, {SUMS}
FROM recent WHERE NOT of_card AND width = 21600 GROUP BY 2, 3
"""
# A pack's row is rewritten every minute. Kept whole, it is one row and not a dozen in TOAST.
KEEP_PACKS_WHOLE = "ALTER TABLE gpu_readingpack SET (toast_tuple_target = 8160)"


class Migration(migrations.Migration):
    dependencies = [
        ("gpu", "0015_pods_seen_at"),
    ]

    operations = [
        migrations.CreateModel(
            name="LedgerChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("since", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="SummedPeriod",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="ClusterReadingSum",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("width", models.PositiveIntegerField()),
                ("start", models.DateTimeField()),
                ("measured", models.FloatField()),
                ("used", models.FloatField()),
                ("memory_measured", models.FloatField()),
                ("memory_used", models.FloatField()),
                ("memory_time", models.FloatField()),
                ("peak_percent", models.FloatField()),
                ("peak_mib", models.FloatField()),
                ("of_card", models.BooleanField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="gpu.cluster",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("width", "start", "cluster", "of_card"),
                        name="one_cluster_sum_a_bucket",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ProjectReadingSum",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("width", models.PositiveIntegerField()),
                ("start", models.DateTimeField()),
                ("measured", models.FloatField()),
                ("used", models.FloatField()),
                ("memory_measured", models.FloatField()),
                ("memory_used", models.FloatField()),
                ("memory_time", models.FloatField()),
                ("peak_percent", models.FloatField()),
                ("peak_mib", models.FloatField()),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="gpu.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("width", "start", "project"), name="one_project_sum_a_bucket"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ReadingPack",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("width", models.PositiveSmallIntegerField()),
                ("start", models.DateTimeField()),
                ("shard", models.PositiveSmallIntegerField()),
                (
                    "project_id",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), size=None
                    ),
                ),
                (
                    "run_id",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), size=None
                    ),
                ),
                (
                    "of_card",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BooleanField(), size=None
                    ),
                ),
                (
                    "units",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), size=None
                    ),
                ),
                (
                    "share",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "memory_mib",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "seconds",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "busy_seconds",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "peak_percent",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "memory_seconds",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "mib_seconds",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "peak_mib",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "peak_worker_mib",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.FloatField(), size=None
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="gpu.cluster",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("width", "start", "shard", "cluster"), name="one_pack_a_shard"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="UsageSum",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_gpu", models.BooleanField()),
                ("is_estimated", models.BooleanField()),
                ("is_sample", models.BooleanField()),
                ("is_preemptible", models.BooleanField()),
                ("unit_time", models.DurationField()),
                (
                    "member",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "period",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="gpu.summedperiod",
                    ),
                ),
                (
                    "product",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="gpu.product",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="gpu.project",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["period", "project"], name="usage_sums_of_a_period"),
                    models.Index(
                        condition=models.Q(("member", None)),
                        fields=["period"],
                        name="usage_sums_of_all",
                    ),
                ],
            },
        ),
        migrations.RemoveIndex(model_name="workload", name="workloads_standalone"),
        migrations.AddIndex(
            model_name="workload",
            index=models.Index(
                condition=models.Q(("array", None)),
                fields=["project", "-created_at"],
                include=("state", "owner"),
                name="workloads_standalone",
            ),
        ),
        migrations.RunSQL(KEEP_PACKS_WHOLE, migrations.RunSQL.noop),
        migrations.RunSQL([NOTE_LEDGER_CHANGES], "DROP FUNCTION gpu_note_ledger_change CASCADE"),
        migrations.RunSQL([SUM_READINGS], migrations.RunSQL.noop),
    ]
