"""Reading a model's `spec` column as a `Definition`."""

from typing import Any

from gpu.rules.workloads.definitions import Definition


class HasSpec:
    """A mixin for the models that have a `spec`."""

    spec: Any
    _parsed: tuple[dict[str, Any], Definition] | None = None

    @property
    def definition(self) -> Definition:
        """It is read dozens of times for each row of a list, and built again if `spec` changes."""
        if self._parsed is None or self._parsed[0] != self.spec:
            self._parsed = dict(self.spec), Definition(**self.spec)
        return self._parsed[1]
