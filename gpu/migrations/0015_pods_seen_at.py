from django.db import migrations, models

# The heartbeat used to serve for this, and could be later than a pod's end by up to a watch's
# time-out plus the watcher's backlog.
FILL = "UPDATE gpu_clusterstatus SET pods_seen_at = observed_at - interval '1 minute'"


class Migration(migrations.Migration):
    dependencies = [
        ("gpu", "0014_arrays_sharing_and_classes"),
    ]

    operations = [
        migrations.AddField(
            model_name="clusterstatus",
            name="pods_seen_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.RunSQL(FILL, migrations.RunSQL.noop),
    ]
