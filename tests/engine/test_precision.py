"""The stopping rule."""

import pytest

from crnsim import CrnsimWarning, InputError, sweep
from helpers import assert_same, figure, scenario

BASE = {"rounds": 200, "replications": 3, "attacks": ["ssdf"], "references": ["oracle"]}


def get_half_width(result, arm):
    return (figure(result, "global_error", arm, "high") - figure(result, "global_error", arm, "low")) / 2


def test_precision_run_meets_half_width_and_equals_fixed_size_run():
    result = scenario(precision={"half_width": 0.01}, **BASE).run()
    assert 0.004 < max(get_half_width(result, "none"), get_half_width(result, "oracle")) <= 0.01
    assert_same(result, scenario(**BASE | {"replications": result.scenario["replications"]}).run())


def test_precision_warns_at_max_replications():
    with pytest.warns(CrnsimWarning, match="still wider than asked"):
        result = scenario(precision={"relative": 0.001, "most_replications": 7}, **BASE).run()
    assert result.scenario["replications"] == 7


def test_sweep_applies_precision_per_point():
    result = sweep(scenario(precision={"half_width": 0.02}, **BASE), {"network.malicious_users": [1, 8]}, workers=1)
    errors = result.dataset.sel(metric="global_error")
    assert ((errors.high - errors.low) <= 0.04).all()
    assert result.compare("none", "oracle").p_value.notna().all()


def test_precision_rejects_unmeasured_metric():
    with pytest.raises(InputError, match=r"precision\.metric"):
        scenario(precision={"relative": 0.1, "metric": "attacker_pd"}, **BASE).run()


def test_narrow_interval_of_small_sample_does_not_stop_the_run():
    assert scenario(precision={"half_width": 0.9}, **BASE).run().scenario["replications"] == 50
