"""Valid histories, and ways to change one thing in them."""

import math
from dataclasses import replace

from tests.chaos.history import (
    Between,
    Call,
    Entry,
    GrantChange,
    History,
    Interval,
    LaunchOrder,
    ObjectRecord,
    Period,
    Project,
    Run,
    Workload,
)
from tests.chaos.plan import SLICE, WHOLE


def at(moment):
    return Between(moment - 0.1, moment + 0.1)


def call(verb, moment, name="w", status=202, attempts=1):
    return Call(verb, name, moment - 0.2, moment + 0.2, status, attempts, name * (status < 300))


def grant(count, moment, product=WHOLE):
    return GrantChange("p", product, count, moment - 0.2, moment + 0.2)


class Story:
    """A service is launched at 10, runs from 12, is released at 50, and is gone at 52."""

    def __init__(self, name="w", product=WHOLE, kind="service", **ordered):
        self.name, self.order = name, LaunchOrder(name, "p", product, kind, **ordered)
        run = f"run-{name}"
        self.calls = [call("launch", 10, name, 201), call("release", 50, name)]
        self.timeline = [
            Entry(10, "pending", "submitting"),
            Entry(13, "running", "ready"),
            Entry(50, "releasing", "requested"),
            Entry(53, "released", "requested"),
        ]
        self.runs, self.exit_code = [Run(run, 10, 53)], None
        self.controller = ObjectRecord(
            "Deployment", name, name, run, at(10.5), at(52.5), "", at(11)
        )
        self.pod = ObjectRecord("Pod", f"pod-{name}", name, run, at(11.5), at(52), name, at(12.5))
        self.pod.units, self.pod.over = 1, at(51.5)
        self.pod.placed_at, self.pod.started_at, self.pod.deleted_at = 12, 12, 51
        self.things = [self.controller, self.pod]
        self.ledger = [Interval(self.pod.uid, "p", product, 1, 12, 51)]
        self.more = {"grants": [grant(1, 0, product)], "rested_at": 100}

    def history(self):
        workload = Workload(self.name, self.name, self.timeline, self.runs, self.exit_code)
        parts = {"calls": self.calls, "things": self.things, "ledger": self.ledger}
        return History({self.name: self.order}, **{"workloads": [workload]} | parts | self.more)

    def also(self, **fields):
        self.more |= fields
        return self

    def change(self, part, **fields):
        for field, value in fields.items():
            setattr(getattr(self, part) if part else self, field, value)
        return self

    def copy(self, part, **fields):
        self.things.append(replace(getattr(self, part), uid="copy", placed_at=math.inf, **fields))
        return self

    def ordered(self, **fields):
        self.order = replace(self.order, **fields)
        return self

    def having(self, *entries):
        self.timeline = sorted([*self.timeline, *(Entry(*each) for each in entries)])
        return self

    def showing(self, sign, moment):
        self.pod.signs = self.pod.signs | {sign: at(moment)}
        return self

    def within(self, role):
        return self.also(projects={"p": Project("p", role)})

    def calling(self, *calls):
        self.calls += calls
        return self

    def booked(self, start, end, **fields):
        self.ledger[0] = replace(self.ledger[0], start=start, end=end, **fields)
        return self

    def ending(self, state, reason):
        self.timeline[-1] = Entry(53, state, reason)
        return self

    def stopped(self, reason="requested"):
        self.calls[1:] = [call("stop", 50, self.name), call("release", 110, self.name)]
        self.ending("stopped", reason).timeline.append(Entry(110, "released", "requested"))
        return self

    def restarted(self):
        """Its second run is released before it gets to the cluster."""
        self.stopped().runs.append(Run("second", 105, 110))
        return self


def job(product=WHOLE):
    """Its command exits at 49."""
    story = Story(product=product, kind="job").ending("succeeded", "completed")
    story.change("", exit_code=0).change("pod", exit_code=0, exited_at=49)
    if product == SLICE:
        story.gate = ObjectRecord("Secret", "gate", "go-w", "run-w", at(12.3), at(52))
        story.things.append(story.gate)
        return story
    return story.change("pod", over=at(49.5)).booked(12, 49)


def slice_job_let_start_late():
    return job(SLICE).change("gate", came=at(30)).change("pod", started_at=30)


def queued(limit):
    return waiting("waiting_for_entitlement").also(grants=[grant(limit, 0)])


def together(*stories, **more):
    histories = [story.history() for story in stories]
    lists = ("calls", "workloads", "things", "ledger")
    joined = {field: [row for each in histories for row in getattr(each, field)] for field in lists}
    orders = {story.name: story.order for story in stories}
    return replace(histories[0], orders=orders, **joined | more)


def two(*grants, **second):
    return together(Story(), Story("v").change("", **second), grants=list(grants))


def later(name, seconds, **ordered):
    """A service that is admitted this much later, and released before it gets to the cluster."""
    start = 10 + seconds
    timeline = [Entry(start, "pending", "submitting"), Entry(start + 1, "released", "requested")]
    story = Story(name, **ordered).change("", timeline=timeline, things=[], ledger=[])
    return story.change("", runs=[Run(f"run-{name}", start, start + 1)]).calling(
        call("release", start, name)
    )


def waiting(reason, name="w", **ordered):
    """It is queued at 10, and still is when the system is at rest."""
    timeline = [Entry(10, "queued", reason), Entry(110, "released", "requested")]
    story = Story(name, **ordered).change("", timeline=timeline, runs=[], things=[], ledger=[])
    story.calls[1] = call("release", 110, name)
    return story


def period(starts_at, ends_at, **fields):
    return Period(WHOLE, 0, starts_at, ends_at, **fields)
