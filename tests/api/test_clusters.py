URL = "/api/v1/clusters/main/"


def test_an_operator_pauses_a_cluster_and_sets_its_grace(cast):
    api = cast.api("operator")
    assert api.patch(URL, {"pause_message": "New drivers", "grant_grace": 90}).status_code == 200
    assert api.get(URL).json()["grant_grace"] == 90
    assert (
        "New drivers" in cast.api().get(f"/api/v1/products/{cast.product.slug}/").json()["paused"]
    )


def test_a_bad_change_is_refused_whole(cast):
    api = cast.api("operator")
    for field, value in {"home_size": "big", "trouble_timeout": 0, "server": "x"}.items():
        answer = api.patch(URL, {"name": "Changed", field: value})
        assert (answer.status_code, list(answer.json()["errors"])) == (400, [field])
    assert api.get(URL).json()["name"] == "Main"
