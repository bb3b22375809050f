"""When a launch waits for its project's quota to be written."""

import pytest

from gpu.actions.workloads.admission import loans_changed
from gpu.controllers.namespace import sync
from gpu.models import Project


@pytest.fixture
def await_sync(cast, monkeypatch):
    """Run `await_namespace` with a sync due, and with `write` in place of the cluster."""

    def run(write):
        monkeypatch.setattr(sync, "connect", lambda cluster: None)
        monkeypatch.setattr(sync, "_write", lambda kube, project: write(project.pk))
        loans_changed(cast.project.pk)
        project = Project.objects.with_status().get(pk=cast.project.pk)
        sync.await_namespace(project)
        return project.status

    return run


def test_a_change_during_its_own_sync_does_not_hold_a_launch_back(await_sync):
    status = await_sync(loans_changed)
    assert status.sync_due_at is not None


def test_a_launch_waits_if_its_sync_fails(await_sync):
    def fail(project_id):
        raise sync.NamespaceNotReady("Not in force yet.")

    with pytest.raises(sync.NamespaceNotReady, match="Not in force yet"):
        await_sync(fail)


def test_a_launch_waits_while_another_worker_syncs(await_sync, monkeypatch):
    monkeypatch.setattr("gpu.controllers.locks._acquire", lambda key, wait: False)
    with pytest.raises(sync.NamespaceNotReady, match="is being written"):
        await_sync(loans_changed)
