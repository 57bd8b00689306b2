"""What a sweep refuses before it starts any worker."""

import pytest

from crnsim import InputError, Scenario, sweep


@pytest.mark.parametrize(
    ("config", "vary", "message"),
    [
        ({"plot": {"y": "global_eror"}}, {"seed": [1, 2]}, "plot.y names 'global_eror'"),
        ({"traffic": {"links": 2}}, {"seed": [1, 2]}, "traffic.links is 2, but has no effect"),
        ({}, {"traffic.links": [1, 2]}, "traffic.links is varied, but has no effect at any point"),
    ],
)
def test_sweep_refuses_a_key_with_no_effect_at_any_point(config, vary, message):
    with pytest.raises(InputError, match=message):
        sweep(Scenario(rounds=20, **config), vary, workers=1)


def test_sweep_accepts_a_key_that_takes_effect_at_one_point(client):
    scenario = Scenario(rounds=20, replications=2, bands=3, traffic={"links": 2})
    assert sweep(scenario, {"access": [[], ["random"]]}, scheduler=client).failures == []
