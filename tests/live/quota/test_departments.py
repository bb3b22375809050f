"""A department on the running portal, where requests really overlap."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gpu.actions.projects.tokens import create_token
from gpu.models import Actor, Channel, User
from tests.support.lab import ok


@pytest.mark.slow
def test_concurrent_grants_and_approvals_cannot_overdraw_an_allocation(demo, orm, new_lab):
    labs = [new_lab(grant=0) for _ in range(4)]
    operator, slug = labs[0].operator, f"department-of-{labs[0].slug}"
    user = User.objects.create(username=f"manager-of-{labs[0].slug}")
    _, token = create_token(actor=Actor(user, Channel.SYSTEM), name="test")
    ok(operator.post("departments/", json={"slug": slug, "name": slug}), 201)
    ok(operator.post(f"departments/{slug}/managers/", json={"user": user.username}), 201)
    ok(
        operator.post(f"departments/{slug}/allocations/", json={"product": "roomy", "count": 1}),
        201,
    )
    calls = []
    for lab in labs:
        ok(operator.patch(f"projects/{lab.slug}/", json={"department": slug}))
        unit = {"project": lab.slug, "product": "roomy", "count": 1}
        asked = ok(lab.api.post("grant-requests/", json=unit | {"reason": "A race."}), 201)
        calls.append([("grants/", unit), (f"grant-requests/{asked['id']}/approve/", {})])

    headers = {"Authorization": f"Bearer {token}"}
    with (
        httpx.Client(base_url=operator.base_url, headers=headers, timeout=60) as manager,
        ThreadPoolExecutor(8) as pool,
    ):
        for _ in range(3):
            every = (call for pair in calls for call in pair)
            answers = list(pool.map(lambda call: manager.post(call[0], json=call[1]), every))
            codes = Counter(answer.json().get("code") for answer in answers)
            assert codes[None] == 1
            assert codes.keys() <= {None, "allocation_exceeded", "invalid_state"}
            grants = ok(manager.get("grants/"))["results"]
            (won,) = (grant for grant in grants if grant["phase"] == "active")
            ok(manager.post(f"grants/{won['id']}/revoke/"))

        ok(manager.post("grants/", json=calls[0][0][1]), 201)
        running = labs[0].run()
        assert manager.get(f"workloads/{running['id']}/").status_code == 404
