import gc
import io
import os
from pathlib import Path

import django
from django.conf import settings
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.urls import reverse
from servestatic import ServeStaticASGI

from gpu.features.onboarding.sheets.grids import MAX_BYTES
from gpu.rules.storage.uploads import MAX_UPLOAD_BYTES
from portal import environment
from portal.bodylimit import BodyLimit
from portal.handler import Handler
from portal.tracing import traced

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
environment.require()
django.setup(set_prefix=False)

# Imported after `django.setup()`, because these import models.
from gpu.gateway import checks, routing  # noqa: E402
from portal.waiting import LongPolling  # noqa: E402

_limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
_uploads = {
    "/admin/onboarding/|/api/v1/onboarding/import/": MAX_BYTES + _limit,
    # With some room to spare, so that the view refuses an archive that is just too large, and says
    # what to do instead.
    "/api/v1/projects/[^/]+/uploads/": MAX_UPLOAD_BYTES + 2**20,
    "/projects/[^/]+/catalog/[^/]+/|/workloads/[^/]+/edit/": MAX_UPLOAD_BYTES + 2**20,
}
_django = traced(BodyLimit(LongPolling(Handler(settings.DATABASE_POOL_SIZE)), _limit, _uploads))

# Static files are served from their source folders, so there is no collectstatic step.
_portal = ServeStaticASGI(_django, autorefresh=settings.DEBUG)
for finder in finders.get_finders():
    for storage in getattr(finder, "storages", {}).values():
        _portal.add_files(Path(storage.location), prefix=settings.STATIC_URL)

call_command("check", tags=[checks.TAG], stdout=io.StringIO())
application = routing.Gateway(_portal)

# Import the views now, and exempt everything loaded so far from garbage collection. Scanning those
# objects would delay an occasional request by a tenth of a second.
reverse("projects")
gc.freeze()
