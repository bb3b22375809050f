from django.utils import timezone

from gpu.actions.notices import notify
from gpu.models import Workload
from gpu.rules.durations import in_utc, roughly
from gpu.rules.notices import Topic
from gpu.rules.stops import PlannedStop


def warn_of_stop(workload: Workload, stop: PlannedStop, why: str, remedy: str) -> None:
    """Call it in the transaction that plans the stop, so that no stop comes unannounced."""
    left = roughly(stop.at - timezone.now())
    notify(
        Topic.STOPPING,
        key=f"{workload.run_id}/{stop.reason}/{stop.at.isoformat()}/{left}",
        to=[workload.owner],
        title=f"{workload.name} will be stopped in {left}",
        body=f"{why}, so it will be stopped at {in_utc(stop.at)}. {remedy}",
        path=workload.get_absolute_url(),
        project=workload.project,
        data={
            "workload": workload.pk,
            "name": workload.name,
            "reason": stop.reason,
            "stops_at": stop.at,
        },
    )
