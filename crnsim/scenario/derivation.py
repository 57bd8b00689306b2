"""Modified copies of a scenario."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from pydantic import PrivateAttr

from crnsim.base.errors import KeyPath
from crnsim.defences.detector import Detector
from crnsim.defences.trainable import Trainable
from crnsim.scenario.fields import ScenarioFields
from crnsim.scenario.origin import Origin
from crnsim.scenario.overrides import apply_changes, are_paths_nested, parse_key_path
from crnsim.scenario.overruled_keys import get_unused_fields

DERIVED_CONTEXT = {"derived": True}
"""The pydantic validation context of a scenario derived from a valid one, in which unused keys are allowed."""


class DerivableScenario(ScenarioFields):
    """A scenario that makes validated copies of itself with some keys changed."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    def locate_errors(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that prefixes the scenario's file and line to errors about its keys."""
        return self._origin.locate_errors()

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy of the scenario with some keys changed.

        Args:
            changes: the new values by dotted key: `{"attacks.0.probability": 0.5, "detectors.lstm.hidden": 64}`.

        Raises:
            InputError: a new value is invalid or has no effect.
        """
        scenario = self.derive(changes)
        unused_keys = get_unused_fields(scenario)
        if not unused_keys:
            return scenario
        previously_unused = get_unused_fields(self)
        changed_paths = [parse_key_path(key) for key in changes]
        # A change may overrule an existing key. It must itself take effect, though, and it may not silently replace
        # an explicit sensing.pfa.
        for path, unused_key in unused_keys.items():
            is_changed = any(are_paths_nested(path, changed_path) for changed_path in changed_paths)
            is_explicit_pfa = path == ("sensing", "pfa") and not unused_key.is_default
            if unused_key != previously_unused.get(path) and (is_changed or is_explicit_pfa):
                with scenario.locate_errors():
                    raise unused_key.make_error(path)
        return scenario

    def derive(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with `changes` applied by dotted key. Unlike `replace`, allow unused keys."""
        values_by_path = {parse_key_path(key): value for key, value in changes.items()}
        origin = dataclasses.replace(self._origin, overridden_paths=(*self._origin.overridden_paths, *values_by_path))
        with origin.locate_errors():
            # Given an instance, pydantic would return that instance and not a copy.
            config = apply_changes(self, values_by_path) if values_by_path else self.stated()
            scenario = type(self).model_validate(config, context=DERIVED_CONTEXT)
        scenario._origin = origin
        return scenario

    def attach_trained_methods(self, trained: Mapping[KeyPath, Trainable]) -> Self:
        """Return a copy with methods replaced by those in `trained`, which is keyed like `get_methods_by_path`."""
        if not trained:
            return self
        return self.derive({".".join(map(str, path)): method for path, method in trained.items()})

    def select_methods(self, *methods: Trainable) -> Self:
        """Return a copy whose only detectors and defences are `methods`, and which has no access policies."""
        detectors = [method for method in methods if isinstance(method, Detector)]
        defences = [method for method in methods if not isinstance(method, Detector)]
        return self.drop_access_policies().derive({"detectors": detectors, "defences": defences})

    def drop_access_policies(self) -> Self:
        """Return a copy with no access policies, whose users sense the same number of bands per round, round-robin."""
        if not self.access:
            return self
        return self.derive({"access": (), "sensing.bands_per_round": self.sensed_bands})
