import pickle

import pytest

from tests.chaos import report
from tests.chaos.checks import check
from tests.chaos.history import NEVER
from tests.chaos.sabotage import SABOTAGE
from tests.chaos.stage import stage_in
from tests.chaos.trial import Trial
from tests.chaos.witness import Witness

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with stage_in(tmp_path_factory.mktemp("chaos")) as started:
        yield started


def test_each_sabotage_is_caught_by_its_check(stage):
    tampering = [tamper for tamper, _ in SABOTAGE.values()]
    found = check(Trial(stage, "spoilt").run(seed=0, operations=0, sabotage=tampering))
    # A breach names the workload, its volume or its project.
    caught = {(violation.subject.rpartition("-")[2], violation.rule) for violation in found}
    assert caught >= {(victim, rule) for victim, (_, rule) in SABOTAGE.items()}
    assert ("leak", "leaked") in caught
    assert {victim for victim, _ in caught} == set(SABOTAGE)


def test_the_promises_hold_under_faults(stage, tmp_path):
    history = Trial(stage, "short").run(seed=1, operations=150)
    (kept := tmp_path / "short.pickle").write_bytes(pickle.dumps(history))
    print(report.Summary().add(history), f"\nFor --recheck, the history is in {kept}")
    assert list(map(str, check(history))) == []
    assert report.omissions(history) == []


def test_the_witness_reports_writes_that_it_has_missed(stage):
    late = Witness(stage.etcd, "default")
    first = late.revision + 1
    for name in ("one", "two", "three"):
        stage.kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
    kept = stage.etcd.revision()
    stage.kube.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "four"}})
    stage.etcd.compact(kept)
    stage.kube.delete("/api/v1/namespaces/default/secrets/four")
    with late:
        last = late.lives().things[-1]
    assert late.gaps == [(first, kept - 1)]
    assert (last.name, last.went != NEVER) == ("four", True)
