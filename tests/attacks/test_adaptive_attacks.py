"""The adaptive attacks, each against a reference computed from the traces of an attack-free run."""

import itertools

import numpy as np
import pytest
from scipy import stats

from crnsim import Attack, Defence, InputError, PluginError
from helpers import FAULTS, Trace, assert_rate, assert_same, network, scenario

SOFT = {"reports": "soft"}
INDEPENDENT_STATES = {"type": "markov", "duty_cycle": 0.5, "mean_busy_rounds": 2}
ATTACK_NAMES = ["energy_inflation", "subset_search", "symmetrisation", "framing", "sybil"]


def run_before_and_after(attack, **config):
    """Return the traces of the same draws without and with `attack`."""
    return (Trace(scenario(attacks=attacks, **config).run()) for attacks in ([], [attack]))


def test_energy_inflation_amplifies_whole_estimated_busy_periods():
    attack = {"type": "energy_inflation", "share": 0.3, "gain_db": 10, "busy_energy": 1.2}
    before, after = run_before_and_after(attack, rounds=6_000, network=network(2, 3, 0.0), sensing=SOFT)
    sensed = before.energies[:, after.malicious]
    is_amplified = after.lied.any(axis=1)
    selections = []
    for is_busy, period in itertools.groupby(range(len(sensed)), lambda index: sensed[index].mean() > 1.2):
        (is_selected,) = set(is_amplified[list(period)])
        assert is_busy or not is_selected
        if is_busy:
            selections.append(is_selected)
    assert_rate(selections, 0.3)
    noise = (after.energies[:, after.malicious] - 10 * np.maximum(sensed - 1, 0))[is_amplified]
    assert stats.kstest(noise.ravel(), stats.norm(1, 200**-0.5).cdf).pvalue > 1e-4


def test_energy_inflation_sends_no_negative_energy_with_few_samples():
    _, after = run_before_and_after({"type": "energy_inflation", "gain_db": 1}, sensing=SOFT | {"samples": 1})
    assert after.energies.min() == 0


class DriftingVote(Defence):
    """A stateful vote with signed weights, so that the margin is not monotonic in the number of liars."""

    def setup(self, network):
        self._weights = np.cos(np.arange(network.users) + 0.5) + 0.6

    def receive(self, reports):
        margin = reports.signs @ self._weights
        self._weights = np.roll(self._weights, 1 + int(margin > 0))
        return margin


@pytest.mark.parametrize(("max_liars", "max_margin"), [(2, 9.0), (3, 0.7), (9, 0.0)])
def test_subset_search_matches_brute_force(max_liars, max_margin):
    attack = {"type": "subset_search", "max_liars": max_liars, "max_margin": max_margin}
    config = {"rounds": 80, "network": network(4, 4), "reporting": {"loss": 0.2}, "defences": [DriftingVote()]}
    trace = Trace(scenario(attacks=[attack], **config).run(), "DriftingVote")
    clean = Trace(scenario(**config).run())
    signs = np.select([clean.reports == 1, clean.reports == 0], [1, -1])
    weights = np.cos(np.arange(8) + 0.5) + 0.6
    expected = []
    for busy, round_signs in zip(trace.busy, signs, strict=True):
        options = []
        for is_lying in itertools.product([False, True], repeat=4):
            sent = round_signs.copy()
            sent[trace.malicious] = np.abs(sent[trace.malicious]) * np.where(busy ^ np.array(is_lying), 1, -1)
            margin = sent @ weights
            is_useful = (margin > 0) != busy and sum(is_lying) <= max_liars
            options.append((sum(is_lying) - min(abs(margin), max_margin) if is_useful else np.inf, margin))
        expected.append(min(options, key=lambda option: option[0])[1] > 0)
        weights = np.roll(weights, 1 + int(expected[-1]))
    assert (expected != trace.busy).any()
    assert trace.decisions.tolist() == expected


def test_subset_search_refuses_too_many_subsets():
    with pytest.raises(InputError, match=r"max_liars=4 and 60 users.*at most 2"):
        scenario(network=network(40, 60), attacks=["subset_search"]).run()


@pytest.mark.parametrize("takes_stacks", [False, True])
@pytest.mark.parametrize("changes", [{"sensing.reports": "soft"}, {"bands": 2, "reporting.bit_error": 0.1}], ids=str)
def test_margins_of_candidates_equal_separate_queries(takes_stacks, changes):
    class Probe(Attack):
        knows = ("defence",)

        def run(self, ctx):
            while True:
                bits = (yield ctx.sensed()).bits
                candidates = [bits, ~bits, bits | True]
                separate = np.concatenate([ctx.margin_if(candidate) for candidate in candidates], axis=-1)
                np.testing.assert_array_equal(ctx.margin_if(np.concatenate(candidates, axis=-2)), separate)
                ctx.report(~bits)

    Probe.takes_stacks = takes_stacks
    defences = ["chair_varshney", "wsprt", DriftingVote(), {"type": "optimum_fusion", "window_rounds": 2}]
    config = {"references": ["oracle", "genie"], "reporting": {"loss": 0.2}, "defences": defences}
    scenario(changes, rounds=6, replications=2, attacks=[Probe()], **config).run()


def test_symmetrisation_swaps_attackers_with_honest_users():
    # With 3 users and 1 attacker, the attacker and one honest user are independent given the other honest user.
    rates = {"model": {"type": "rates", "pd": 0.8, "pfa": 0.3}}
    config = {"network": {"users": 3, "malicious_users": 1}, "sensing": rates, "reporting": {"loss": 0.3}}
    trace = Trace(scenario(rounds=60_000, attacks=["symmetrisation"], licensed_user=INDEPENDENT_STATES, **config).run())
    attacker = trace.reports[:, trace.malicious][:, 0]
    is_heard = np.isin(attacker, [0, 1])
    honest = trace.reports[:, ~trace.malicious]
    common = max(honest.T, key=lambda codes: attacker[is_heard & (codes == 1) & trace.busy].mean())
    for is_selected, posterior in ((common == 1, 8 / 11), (common == 0, 2 / 9), (~np.isin(common, [0, 1]), 0.5)):
        for state in (False, True):
            assert_rate(attacker[is_selected & is_heard & (trace.busy == state)], 0.3 + 0.5 * posterior)


def test_symmetrisation_follows_markov_prior_without_common_users():
    rates = {"model": {"type": "rates", "pd": 1 - 1e-9, "pfa": 1e-9}}
    activity = {"type": "markov", "duty_cycle": 0.2, "mean_busy_rounds": 5}
    config = {"network": {"users": 3, "malicious_users": 2}, "sensing": rates, "licensed_user": activity}
    trace = Trace(scenario(rounds=20_000, attacks=["symmetrisation"], **config).run())
    states = trace.said[:, trace.malicious][:, 0]
    assert_rate(~states[1:][states[:-1]], 0.2)
    assert_rate(states[1:][~states[:-1]], 0.05)


def test_symmetrisation_reports_true_state_in_large_network():
    trace = Trace(scenario(rounds=60, network=network(3_000, 100, 20.0), attacks=["symmetrisation"]).run())
    assert ((trace.said[:, trace.malicious].mean(axis=1) > 0.5) == trace.busy).all()


@pytest.mark.parametrize(("victim_count", "copier_count"), [(2, 1), (50, 50)])
def test_framing_copies_errors_of_strongest_honest_users(victim_count, copier_count):
    snr_db = np.array([-9, -4, -12, -6, -3, -8, -11, -5])
    attack = {"type": "framing", "victim_count": victim_count, "copier_count": copier_count}
    config = {"network": network(5, 3, snr_db.tolist()), "reporting": {"loss": 0.2}}
    trace = Trace(scenario(rounds=500, attacks=[attack], **config).run())
    victims = sorted(np.flatnonzero(~trace.malicious), key=lambda user: -snr_db[user])[:victim_count]
    is_error = trace.reports == ~trace.busy[:, None]
    is_heard = np.isin(trace.reports, [0, 1])
    for index, user in enumerate(np.flatnonzero(trace.malicious)):
        expected = is_error[:, victims].any(axis=1) & (index < copier_count)
        assert (is_error[:, user] == expected & is_heard[:, user]).all()


@pytest.mark.parametrize("reports", ["hard", "soft", "quantised"])
def test_previews_of_energies_equal_decisions(reports):
    outcomes = []

    class Probe(Attack):
        knows = ("reports", "defence")

        def run(self, ctx):
            while True:
                energies = (yield ctx.sensed()).energies * ctx.rng.uniform(0.3, 1.5)
                outcomes.append(ctx.outcome_if(energies=energies)[0])
                assert (ctx.margin_if(energies=energies)[0] > 0) == outcomes[-1]
                ctx.report(energies=energies)

    fusion = "majority" if reports == "hard" else "equal_gain"
    trace = Trace(scenario(rounds=100, attacks=[Probe()], sensing={"reports": reports}, fusion=fusion).run())
    assert trace.decisions.tolist() == outcomes


def test_white_box_sends_smallest_offset_that_changes_decision():
    config = {"rounds": 200, "network": network(9, 1, -5.0), "sensing": SOFT, "fusion": "equal_gain"}
    typical = Trace(scenario(attacks=["white_box"], **config).run())
    before, after = run_before_and_after({"type": "white_box", "offset_db": 8}, **config)
    others = before.energies[:, ~after.malicious].sum(axis=1)
    totals = before.energies.sum(axis=1)
    # The rule's threshold on the total energy lies between these bounds.
    bounds = totals[~before.decisions].max(), totals[before.decisions].min()
    levels = stats.gamma.isf(0.1, 200) / 200 * 10 ** (np.array([1, 2, 4, 8]) / 10)
    is_target = ~after.busy & ~typical.decisions
    low, high = (levels[np.searchsorted(levels, bound - others[is_target])] for bound in bounds)
    assert len(set(low)) > 1
    sent = after.energies[is_target][:, after.malicious].ravel()
    assert (np.isclose(sent, low) | np.isclose(sent, high)).all()
    assert after.decisions[~after.busy].all()


def test_white_box_refuses_offset_under_hard_reports():
    with pytest.raises(InputError, match="offset_db=8, but the reports carry no energies"):
        scenario(attacks=[{"type": "white_box", "offset_db": 8}]).run()


@pytest.mark.parametrize("name", ATTACK_NAMES)
@pytest.mark.parametrize(
    "config",
    [
        {"measurements": {"file": FAULTS / "plog.csv"}, "network": {"malicious_users": 3}},
        {"network": network(0, 2), "sensing": SOFT},
        {"network": network(1, 5, churn={"mean_present_rounds": 9}), "reporting": {"loss": 0.3}},
        {"licensed_user": {"type": "markov", "duty_cycle": 1}, "sensing": {"reports": "double_threshold"}},
    ],
    ids=["log", "no_honest_user", "churn", "always_busy"],
)
def test_result_is_independent_of_block_and_batch_size(name, config):
    experiment = scenario(rounds=60, replications=2, attacks=[name], **config)
    result = experiment.run()
    assert result.traces.lied.any()
    assert_same(result, experiment.run(block_rounds=7, batch_networks=1))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("energy_inflation", "share"),
        ("energy_inflation", "gain_db"),
        ("subset_search", "max_liars"),
        ("symmetrisation", "probability"),
        ("framing", "victim_count"),
        ("framing", "copier_count"),
        ("sybil", "identity_count"),
        ("sybil", "probability"),
    ],
)
def test_zero_strength_equals_no_attack(name, key):
    assert_same(scenario(rounds=60).run(), scenario(rounds=60, attacks=[{"type": name, key: 0}]).run())


@pytest.mark.parametrize(
    ("use", "message"),
    [(lambda ctx: ctx.accused, "accusations"), (lambda ctx: ctx.withhold(True), "withholds_reports")],
)
def test_undeclared_use_of_context_raises_plugin_error(use, message):
    class Undeclared(Attack):
        def run(self, ctx):
            while True:
                yield ctx.sensed()
                use(ctx)

    with pytest.raises(PluginError, match=message):
        scenario(rounds=5, attacks=[Undeclared()]).run()
