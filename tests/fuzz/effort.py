"""The same examples on every run. `FUZZ_EFFORT=20` tries twenty times as many, and other ones."""

import os

from hypothesis import HealthCheck, Phase, seed, settings

EFFORT = int(os.environ.get("FUZZ_EFFORT", "1"))


def examples(count, shrink=True):
    chosen = settings(
        max_examples=count * EFFORT,
        phases=[Phase.explicit, Phase.generate, *[Phase.shrink] * shrink],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(EFFORT)(chosen(test))
