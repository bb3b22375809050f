"""What a run did and found, as text."""

from collections import Counter, defaultdict

from tests.chaos.checks.strays import strays
from tests.chaos.coverage import exercised, missed
from tests.chaos.history import NEVER, USES_NOTHING, History


def harmless(history: History) -> list[str]:
    """Return the kinds of fault that never had an effect."""
    return sorted({f.kind for f in history.faults} - {f.kind for f in history.faults if f.bites})


def omissions(history: History) -> list[str]:
    """Return what the run was meant to try, and did not."""
    faults = [f"{kind}: this fault never bit" for kind in harmless(history)]
    # The clients of an upgrade keep to what the old version offers.
    features = [] if history.was_upgraded else missed(history)
    return faults + [f"{feature}: this never happened" for feature in features]


class Summary:
    """Adds up histories, so that none has to be kept."""

    def __init__(self) -> None:
        self.operations = 0
        #: By section and row: the count of each thing.
        self._counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, history: History) -> "Summary":
        self.operations += history.operations.total()
        for (kind, outcome), count in history.operations.items():
            self._counts["Operations"][kind][outcome] += count
        for feature, count in exercised(history).items():
            row, _, what = feature.partition(": ")
            self._counts["Features, each of which has to occur"][row][what] += count
        for fault in history.faults:
            self._counts["Faults"][fault.kind].update(struck=1, bit=fault.bites)
        record = self._counts["The record"]
        for workload in history.workloads:
            record["workloads"].update(launched=1, runs=len(workload.runs))
            for entry in workload.timeline:
                if entry.state in (*USES_NOTHING, "pending"):
                    record[entry.state][entry.reason] += 1
        pods = history.where("things", kind="Pod")
        record["pods"].update(made=len(pods), ran=sum(pod.switched_on != NEVER for pod in pods))
        estimated = sum(line.estimated for line in history.ledger)
        record["ledger"].update(intervals=len(history.ledger), estimated=estimated)
        record["calls"]["repeated for want of an answer"] += sum(
            call.attempts > 1 for call in history.calls
        )
        record["objects"]["strays of Kubernetes' own"] += len(strays(history))
        return self

    def __str__(self) -> str:
        lines = []
        for section, rows in self._counts.items():
            lines += ["", section]
            for name, counts in sorted(rows.items()):
                listed = ", ".join(f"{what} {count}" for what, count in counts.most_common())
                lines.append(f"  {name:22}{listed}")
        return "\n".join(lines)
