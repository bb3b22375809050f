"""Workers that start together are charged from when the last of them has a node."""

from datetime import timedelta

import pytest

from gpu.rules.diagnosis import RunSnapshot
from gpu.rules.usage.ledger import spans_in
from tests.support.data.builders import definition
from tests.support.data.run_snapshots import NOW, ago, obj


def worker(name, placed_ago):
    spec = {"nodeName": placed_ago and "node-1", "containers": []}
    return obj("Pod", name, spec=spec, status={"startTime": ago(placed_ago or 0)})


@pytest.mark.parametrize(("second_placed_ago", "charged"), [(20, 2), (None, 0)])
def test_workers_that_were_not_seen_placed_are_charged_once_all_were(second_placed_ago, charged):
    pods = [worker("first", 50), worker("second", second_placed_ago)]
    two = definition(kind="job", command="train", workers=2)
    spans = spans_in(RunSnapshot(NOW, pods, definition=two, placement_timeout=60))
    assert [span.start for span in spans] == [NOW - timedelta(seconds=20)] * charged
