"""Random state machine attacks are deterministic, modify only attackers' reports, and vary with the seed."""

import numpy as np
import pytest

from crnsim import InputError
from crnsim.attacks.random_machine import _CLAIMS, _CONDITIONS, RandomMachine, _Machine
from helpers import Trace, assert_rate, network, scenario

SEEDS = range(60)
SETTINGS = [
    {"network": network(6, 5)},
    {"network": network(4, 1), "sensing": {"reports": "soft"}, "reporting": {"loss": 0.3}},
    {"network": network(3, 4, churn={"mean_present_rounds": 20, "mean_absent_rounds": 20}), "reporting": {"loss": 0.2}},
    {"network": network(0, 3)},
]


def build_scenario(seed, probability=1.0, **config):
    attack = {"type": "random_machine", "seed": seed, "probability": probability}
    return scenario(**{"network": network(6, 5), "rounds": 600, "attacks": [attack]} | config)


def test_random_machine_declares_batching():
    assert RandomMachine.takes_stacks


def test_seeds_cover_all_claims_and_conditions():
    machines = [_Machine(seed) for seed in SEEDS]
    assert {rule.claim.text for machine in machines for rule in machine.rules.values()} == set(_CLAIMS)
    assert {term.text for machine in machines for term in machine.conditions} == set(_CONDITIONS)


@pytest.mark.parametrize("seed", SEEDS)
def test_traces_are_independent_of_block_and_batch_size(seed):
    experiment = build_scenario(seed, 0.9, rounds=100, replications=3, **SETTINGS[seed % len(SETTINGS)])
    expected = experiment.run().traces
    assert expected.sizes["replication"] == 3
    assert expected.equals(experiment.run(block_rounds=7).traces)
    assert expected.equals(experiment.run(batch_networks=1).traces)


@pytest.mark.parametrize("seed", SEEDS)
def test_per_network_adapter_matches_batched_adapter(seed, monkeypatch):
    experiment = build_scenario(seed, rounds=100, replications=2, **SETTINGS[seed % len(SETTINGS)])
    batched = experiment.run().traces
    monkeypatch.setattr(RandomMachine, "takes_stacks", False)
    assert batched.equals(experiment.run().traces)


def test_probability_sets_fraction_of_attacked_rounds():
    honest, never = Trace(build_scenario(0, attacks=[]).run()), Trace(build_scenario(0, 0.0).run())
    assert (never.reports == honest.reports).all()
    always, sometimes = (
        Trace(build_scenario(0, probability, rounds=5_000).run()).lied.any(axis=1) for probability in (1.0, 0.3)
    )
    assert not sometimes[~always].any()
    assert_rate(sometimes[always], 0.3)


def test_machines_differ_and_preserve_honest_reports():
    honest = Trace(build_scenario(0, attacks=[]).run())
    traces = [Trace(build_scenario(seed).run()) for seed in SEEDS]
    changed = np.array([trace.reports != honest.reports for trace in traces])
    malicious = traces[0].malicious
    assert not changed[..., ~malicious].any()
    assert len({mask.tobytes() for mask in changed}) >= 0.95 * len(SEEDS)
    rates = changed[..., malicious].mean(axis=1)
    assert ((rates.mean(axis=1) > 0) & (rates.mean(axis=1) < 0.05)).any()
    assert (rates.mean(axis=1) > 0.5).any()
    assert (np.ptp(rates, axis=1) > 0.3).any()


def test_description_is_single_line_and_varies_with_seed():
    lines = [RandomMachine(seed=seed).describe() for seed in SEEDS]
    assert lines == [RandomMachine(seed=seed).describe() for seed in SEEDS]
    assert len(set(lines)) >= 0.95 * len(SEEDS)
    assert not set("\n{}") & set("".join(lines))


def test_negative_seed_raises_input_error():
    with pytest.raises(InputError, match="seed"):
        RandomMachine(seed=-1)
