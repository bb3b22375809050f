"""A few weeks of made-up history, so that the demo's charts and reports open with something.

Every workload here has a name that starts with `sample-`, and every run is marked as a sample.
"""

import copy
import random
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from gpu.models import Actor, Channel, Cluster, ReadyImage, Run, User, Workload, WorkloadEvent
from gpu.models.usage.ledger import backfill
from gpu.models.usage.reading_packs import add_readings, unpack_readings
from gpu.rules.catalog.products import Scheduling
from gpu.rules.states import Kind, Reason, State
from gpu.rules.usage.buckets import RETENTION, Key, Tally, overlaps, tally
from gpu.rules.usage.readings import GpuValues, MeasuredSpan
from gpu.selectors.workloads.specs import LaunchRequest, build_workload

SLICE = "v100-shared-8g"
_MESSAGE = "Sample data: it never ran. The demo made up its history."
#: The start and end, in days ago, of a gap in the readings that shows what an outage looks like.
_OUTAGE = (5.6, 5.35)


@dataclass(frozen=True)
class SampleWorkload:
    name: str
    project: str
    owner: str
    product: str
    #: One pair for each workload: how many days ago it started and ended.
    times: list[tuple[float, float]]
    #: GPU utilisation and memory use, as fractions of what the workload was given.
    load: float
    memory: float
    gpus: int = 1
    kind: Kind = Kind.SERVICE
    #: If True, the workload is busy from 09:00 to 17:00 UTC and nearly idle otherwise.
    by_day: bool = False
    state: State = State.RELEASED


_JOB, _DONE = Kind.JOB, State.SUCCEEDED
_TRAININGS = [(27, 24.2), (22, 19.5), (16.3, 13.4), (12, 9.8), (8.5, 6.2), (4.4, 1.6)]
_SAMPLES = [
    SampleWorkload(
        "train", "vision", "tenant", "a100-80g", _TRAININGS, 0.9, 0.85, 2, _JOB, state=_DONE
    ),
    SampleWorkload(
        "embeddings", "vision", "tenant", "a100-80g", [(9, 0.05)], 0.05, 0.06, state=State.STOPPED
    ),
    SampleWorkload("reranker", "vision", "teammate", "a100-80g", [(13, 2)], 0.07, 0.09),
    SampleWorkload("video", "vision", "teammate", "l4-24g", [(26, 0.3)], 0.6, 0.7, by_day=True),
    SampleWorkload(
        "explore", "vision", "teammate", SLICE, [(25, 15), (11, 1)], 0.4, 0.5, by_day=True
    ),
    SampleWorkload("tryout", "vision", "tenant", "t4-timeslice", [(3, 0.9)], 0.5, 0.6),
    SampleWorkload("transcribe", "speech", "outsider", SLICE, [(28, 0.02)], 0.7, 0.75, by_day=True),
]


def add(cluster: Cluster, samples: Sequence[SampleWorkload] = _SAMPLES) -> list[Run]:
    """Add the sample history. Call this in the same transaction as `samples.add`."""
    projects = {project.slug: project for project in cluster.projects.with_status()}
    products = {product.slug: product for product in cluster.products.all()}
    now, rng = timezone.now(), random.Random(0)
    image = ReadyImage.objects.values_list("image", flat=True).first()
    runs, tallies = [], []
    for sample in samples:
        if not (image and sample.project in projects and sample.product in products):
            continue
        raw_spec = {
            "image": image,
            "kind": sample.kind,
            "gpus": sample.gpus,
            "command": "python main.py",
        }
        request = LaunchRequest(
            projects[sample.project], products[sample.product], raw_spec, "sample"
        )
        model = build_workload(
            request, Actor(User.objects.get(username=sample.owner), Channel.SYSTEM)
        )
        image = model.definition.image
        for number, days in enumerate(sample.times, 1):
            start, end = (now - timedelta(days=ago) for ago in days)
            name = f"sample-{sample.name}" + (f"-{number}" if len(sample.times) > 1 else "")
            runs.append(run := finished_run(model, name, sample, start, end))
            tallies.append((run, dict(_readings(sample, run, start, end, now, rng))))

    # Workloads and runs refer to each other. The foreign keys are checked only at commit.
    workloads = Workload.objects.bulk_create(run.workload for run in runs)
    Run.objects.bulk_create(runs)
    WorkloadEvent.objects.bulk_create(
        WorkloadEvent(workload=w, at=w.state_since, **asdict(w.status)) for w in workloads
    )
    add_readings(tallies)
    unpack_readings(now)
    backfill(runs)
    return runs


def finished_run(
    model: Workload, name: str, sample: SampleWorkload, start: datetime, end: datetime
) -> Run:
    workload = copy.copy(model)
    workload.pk, workload.run_id, workload.name = uuid.uuid4(), uuid.uuid4(), name
    workload.created_at, workload.state_since = start, end
    workload.state, workload.message = sample.state, _MESSAGE
    workload.reason = Reason.COMPLETED if sample.state == _DONE else Reason.REQUESTED
    return Run(
        pk=workload.run_id,
        workload=workload,
        project_id=workload.project_id,
        is_sample=True,
        spec=workload.spec,
        terms=asdict(workload.product.spec),
        scheduling=asdict(Scheduling()),
        types=[],
        exit_code=0 if sample.state == _DONE else None,
        log_tail=f"{_MESSAGE}\n",
        **dict.fromkeys(["admitted_at", "activated_at", "held_from"], start),
        **dict.fromkeys(["held_until", "preserved_at", "ended_at"], end),
    )


def _readings(
    sample: SampleWorkload,
    run: Run,
    start: datetime,
    end: datetime,
    now: datetime,
    rng: random.Random,
) -> Iterator[tuple[Key, Tally]]:
    outage = [(now - timedelta(days=ago)).timestamp() for ago in _OUTAGE]
    of_card, size = sample.product == "t4-timeslice", run.terms["memory_mib"]
    spans = []
    for bucket, seconds in overlaps(start.timestamp(), end.timestamp(), 1800):
        at = max(bucket, start.timestamp())
        if outage[0] <= at < outage[1]:
            continue
        at_work = not sample.by_day or 9 <= at % 86400 / 3600 < 17
        load = min(100, 100 * sample.load * rng.uniform(0.7, 1.2) * (1 if at_work else 0.04))
        memory = size * sample.memory * rng.uniform(0.9, 1)
        loads, memories = (GpuValues([[value] * sample.gpus], at) for value in (load, memory))
        spans.append(MeasuredSpan(at, at + seconds, loads, memories, of_card))
    for width, kept in RETENTION.items():
        oldest = (now - kept).timestamp()
        yield from tally((span for span in spans if span.end > oldest), [width]).items()
