from django.db import migrations
from django.db.migrations.state import StateApps


def create(apps: StateApps, schema_editor: object) -> None:
    apps.get_model("gpu", "Installation").objects.create()


class Migration(migrations.Migration):
    dependencies = [("gpu", "0001_initial")]
    operations = [migrations.RunPython(create)]
