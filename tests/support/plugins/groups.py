"""How `--dist loadgroup` shares the tests between two processes. A group stays in one.

An idle stack takes processor time from the tests, so it starts late and stops early.
"""

import pytest

from portal.sandbox.processes.child import StopOrder, stop

#: The slow tier starts with these, so that neither process is left alone with a long one.
LONGEST_FIRST = ["apart", "fuzz.test_api", "chaos", "deploy"]
#: Beside the portal's own processes, these serve only the tests that use `control_plane`.
SHARED_SERVICES = {"apiserver", "controllers", "scheduler", "nodes", "prometheus"}


def uses_shared_stack(item):
    return "control_plane" in item.fixturenames


def group_of(item):
    fixtures = item.fixturenames
    if "apart" in fixtures:
        return "apart"
    if item.get_closest_marker("slow"):
        module = item.module.__name__.removeprefix("tests.")
        return f"{module}.shared" if uses_shared_stack(item) else module
    # In the fast tier one process starts the cluster, and the other only PostgreSQL.
    if uses_shared_stack(item) or ("sandbox" in fixtures and "db" not in fixtures):
        return "cluster"
    return ""


def rank_of(item):
    group = group_of(item)
    ranks = (rank for rank, start in enumerate(LONGEST_FIRST) if group.startswith(start))
    return group.endswith(".shared"), next(ranks, len(LONGEST_FIRST))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    yield
    # Last, because pytest-django sorts them too.
    items.sort(key=rank_of)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        if _is_last_on_shared_stack(item, nextitem) and (sandbox := item.funcargs.get("sandbox")):
            children = sandbox.children.values()
            stop([child for child in children if child.service.layer is StopOrder.PORTAL])
            stop([child for child in children if child.service.name in SHARED_SERVICES])


def _is_last_on_shared_stack(item, nextitem):
    """True at the end of the `cluster` group, if no other group needs the stack."""
    if not (item.config.getoption("loadgroup", False) and nextitem):
        return False
    users = filter(uses_shared_stack, item.session.items)
    return group_of(item) == "cluster" != group_of(nextitem) and all(
        group_of(each) == "cluster" for each in users
    )
