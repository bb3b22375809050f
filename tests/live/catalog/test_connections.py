"""The ways of reaching a cluster, and what is said when one does not work."""

import json

import pytest
import yaml

from gpu.clusterconfig import rbac
from gpu.kube.client import Kube
from gpu.kube.connection_check import check_connection
from gpu.kube.errors import ClusterError
from gpu.models import Cluster
from gpu.models.encryption import encrypt
from portal.sandbox.services.certificates import Certificates
from tests.support.servers.proxy import FaultProxy


def stored(control_plane, token, **changes):
    fields = {
        "server": control_plane.server,
        "ca_certificate": control_plane.ca_file.read_text(),
        "sealed_credentials": encrypt(json.dumps({"token": token})),
    }
    return Cluster(**fields | changes)


@pytest.fixture
def token(demo, kube):
    return kube.token_for(rbac.NAMESPACE, rbac.NAME)


def test_the_documented_rights_pass_the_connection_test(control_plane, token):
    report = check_connection(stored(control_plane, token))
    assert report.ok
    assert "Kubernetes v1.34" in report.message


def test_the_portal_may_not_delete_namespaces_or_read_secrets(control_plane, token):
    kube = Kube(stored(control_plane, token))
    assert not kube.may("delete", "", "namespaces", "")
    assert not kube.may("list", "", "secrets", "default")


def test_missing_rights_are_listed(control_plane, demo):
    report = check_connection(
        stored(control_plane, control_plane.api.token_for("default", "default"))
    )
    assert not report.ok
    assert "create, patch, delete on deployments" in report.message


def test_each_way_of_failing_to_connect_is_named(control_plane, token, tmp_path):
    other_ca = Certificates.load_or_create(tmp_path).authority.read_text()
    cases = {
        "does not accept the credentials": stored(control_plane, "wrong"),
        "No secure connection": stored(control_plane, token, ca_certificate=other_ca),
        "none are stored": stored(control_plane, token, sealed_credentials=""),
        "None of ENCRYPTION_KEYS": stored(control_plane, token, sealed_credentials="damaged"),
        "CLUSTER_KUBECONFIG is not set": Cluster(access="kubeconfig"),
    }
    for words, cluster in cases.items():
        report = check_connection(cluster)
        assert not report.ok
        assert words in report.message


def test_a_token_that_is_rotated_on_disk_is_read_again(control_plane, kube, tmp_path, settings):
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(tmp_path / "token")}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    settings.CLUSTER_KUBECONFIG = str(tmp_path / "config")
    client = Kube(Cluster(access="kubeconfig"))
    (tmp_path / "token").write_text("expired")
    with pytest.raises(ClusterError, match="Unauthorized"):
        client.version()

    (tmp_path / "token").write_text(kube.token_for("default", "default"))
    assert client.version().startswith("v1.34")


@pytest.fixture
def relayed(control_plane, token):
    with FaultProxy(control_plane) as proxy:
        through = {"server": proxy.url, "ca_certificate": proxy.ca_file.read_text()}
        yield proxy, Kube(stored(control_plane, token, **through))


def test_an_api_that_a_starting_server_leaves_out_is_not_taken_for_missing(relayed):
    proxy, client = relayed
    missing = client.missing_types()
    assert "ResourceClaim" not in missing

    proxy.answer("GET", "^/apis$", 200, {"groups": []}, times=2)
    proxy.answer("GET", "^/readyz$", 500)
    with pytest.raises(ClusterError, match="not ready yet"):
        client.missing_types()
    # This time it becomes ready just after its incomplete answer.
    assert client.missing_types() == missing


def test_an_api_that_a_ready_server_leaves_out_is_missing(relayed):
    proxy, client = relayed
    proxy.answer("GET", "^/apis$", 200, {"groups": []}, times=None)
    assert "ResourceClaim" in client.missing_types()

    proxy.answer("GET", "^/readyz$", 500, times=None)
    assert "ResourceClaim" in client.missing_types()


def test_a_connection_that_breaks_at_the_question_of_readiness_is_a_cluster_error(relayed):
    proxy, client = relayed
    proxy.answer("GET", "^/apis$", 200, {"groups": []})
    proxy.lose_reply("GET", "^/readyz$", times=None)
    with pytest.raises(ClusterError, match="did not answer"):
        client.missing_types()
