"""The Defence interface, with user-defined defences, margins and the genie."""

import itertools
from typing import Annotated

import numpy as np
import pytest
from scipy import stats

from crnsim import (
    CrnsimWarning,
    Decision,
    Defence,
    Detector,
    Fusion,
    Model,
    PluginError,
    Result,
    Scenario,
    Search,
    arena,
    redteam,
    sweep,
    train,
    tune,
)
from helpers import Trace, assert_rate, assert_same, figure, network, scenario, unfaded_pd

FLIP = {"type": "ssdf", "probability": 0.8}
CALIBRATION = {"calibration_windows": 6}
FEW_WINDOWS = {"windows": 30}


class TrustVote(Defence):
    def setup(self, network):
        self._trust = np.ones(network.users)

    def receive(self, reports):
        margin = self._trust @ (reports.signs + 0.2 * reports.heard)
        self._trust *= np.where(reports.signs * margin < 0, 0.9, 1.0)
        self._trust /= self._trust.max()
        return Decision(margin, suspicion=1 - self._trust)


def test_user_defence_matches_reference_loop():
    result = scenario(rounds=300, attacks=[FLIP], defences=[TrustVote()], reporting={"loss": 0.1}).run()
    trace = Trace(result, "TrustVote")
    trust = np.ones(20)
    decisions = []
    suspicions = []
    for codes in trace.reports:
        signs = np.where(codes < 0, 0, 2 * codes - 1)
        margin = trust @ (signs + 0.2 * (codes >= 0))
        trust = trust * np.where(signs * margin < 0, 0.9, 1)
        trust /= trust.max()
        decisions.append(margin > 0)
        suspicions.append(1 - trust)
    assert trace.decisions.tolist() == decisions
    assert result.users.score.values[0, 0] == pytest.approx(np.array(suspicions)[49::50])


@pytest.mark.parametrize("attack", [FLIP, "hit_and_run", "white_box"], ids=str)
def test_arm_metrics_are_independent_of_other_arms_and_batch_size(attack):
    defences = [
        TrustVote(),
        {"type": "k_of_n", "k": 7, "name": "seven"},
        {"type": "reputation", "fusion": "or"},
        "consensus",
    ]
    base = scenario(rounds=110, replications=3, attacks=[attack], defences=defences, training=CALIBRATION)
    together = base.replace({"defences": defences}).run()
    assert_same(together, base.replace({"defences": defences}).run(block_rounds=7, batch_networks=2))
    for defence, name in zip(defences, ["TrustVote", "seven", "reputation", "consensus"], strict=True):
        summaries = [
            result.summary().query("arm == @name", local_dict={"name": name})
            for result in (together, base.replace({"defences": [defence]}).run())
        ]
        assert summaries[0].reset_index(drop=True).equals(summaries[1].reset_index(drop=True))


def test_defence_receives_single_rounds_and_empty_round_is_busy():
    seen = []

    class Spy(Defence):
        def receive(self, reports):
            seen.append(reports)
            return False

    trace = Trace(scenario(rounds=60, network=network(2), reporting={"loss": 0.5}, defences=[Spy()]).run(), "Spy")
    assert (np.array([reports.codes for reports in seen]) == trace.reports).all()
    assert all(reports.bits.base is None and reports.heard.base is None for reports in seen)
    assert (trace.decisions == (trace.reports < 0).all(axis=1)).all()


def test_stateful_rule_is_isolated_per_network_and_arm():
    class Hysteresis(Fusion):
        _was_busy: bool = False

        def decide(self, reports, weights):
            decisions = []
            for votes in (reports.bits * weights).sum(axis=1):
                self._was_busy = votes > (5 if self._was_busy else 9)
                decisions.append(self._was_busy)
            return np.array(decisions)

    traces = (
        scenario(rounds=200, replications=3, fusion=Hysteresis(), attacks=[FLIP], references=["clean", "oracle"])
        .run()
        .traces
    )
    for reports, decisions in zip(traces.reports.values, traces.decisions.sel(arm="none").values, strict=True):
        assert (Hysteresis().decide(type("Reports", (), {"bits": reports == 1}), 1) == decisions).all()


def test_rule_that_reads_a_later_round_is_refused_unless_called_per_round():
    class Lookahead(Fusion):
        def decide(self, reports, weights):
            return np.roll(reports.bits[:, 0], -1)

    class PerRound(Lookahead):
        takes_blocks = False

    with pytest.raises(PluginError, match=r"differently alone and in a block.*takes_blocks = False"):
        scenario(rounds=200, fusion=Lookahead()).run()
    trace = Trace(scenario(rounds=200, fusion=PerRound()).run())
    assert (trace.decisions == trace.said[:, 0]).all()


@pytest.mark.parametrize("block_rounds", [None, 1])
def test_rule_with_undeclared_state_is_refused(block_rounds):
    class Undeclared(Fusion):
        def decide(self, reports, weights):
            self._last_bits = reports.bits[-1]
            return reports.bits[:, 0]

    with pytest.raises(PluginError, match=r"set self\._last_bits.*Initialise the attribute in setup"):
        scenario(rounds=50, fusion=Undeclared()).run(block_rounds=block_rounds)


def test_delayed_margins_are_aligned_with_their_rounds():
    class Late(Defence):
        @property
        def delay_rounds(self):
            return 3

        def setup(self, network):
            self._margins = [0.0] * 3

        def receive(self, reports):
            self._margins.append(reports.signs.sum())
            return self._margins.pop(0)

    result = scenario(rounds=700, network=network(601, 0, -15.0), defences=[Late()], reporting={"loss": 0.1}).run()
    assert (Trace(result, "Late").decisions == Trace(result).decisions).all()
    assert figure(result, "delay_rounds", "Late") == 3


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (lambda reports: np.nan, "margin of NaN"),
        (lambda reports: reports.bits, "margins of shape"),
        (lambda reports: None, "must give its margin"),
        (lambda reports: Decision(1.0, suspicion=[1, 2]), "suspicion of shape"),
        (lambda reports: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_invalid_output_error_names_the_defence(outcome, message):
    class Faulty(Defence):
        def receive(self, reports):
            return outcome(reports)

    with pytest.raises(PluginError, match=f"defence 'Faulty'.*{message}"):
        scenario(rounds=50, defences=[Faulty()]).run()


def test_capabilities_follow_declarations_and_overridden_hooks():
    class Counting(Detector):
        def score(self, reports):
            self._total = getattr(self, "_total", 0) + (reports.bits != (reports.vote_share > 0.5)[:, None]).sum(axis=0)
            return self._total

    base = scenario(rounds=200, replications=3, attacks=[FLIP], detectors=[Counting()], training=CALIBRATION)
    expected = base.run()
    Counting.__module__ = "crnsim_detectors.counting"
    assert_same(expected, base.run())

    class Renamed(Fusion.find("majority")):
        def describe_rule(self):
            return "a new method is no hook"

        def check_users(self, users):
            pass

    class Altered(Renamed):
        def decide(self, reports, weights):
            return ~super().decide(reports, weights)

    assert (Renamed.takes_stacks, Renamed.stateless) == (True, True)
    assert (Altered.takes_stacks, Altered.stateless) == (False, False)
    assert (Trace(scenario(fusion=Altered()).run()).decisions != Trace(scenario().run()).decisions).all()


def test_learned_defence_supports_train_save_sweep_tune_and_redteam(client, tmp_path):
    class Midpoint(Defence, name="midpoint"):
        takes_blocks = True
        bias: Annotated[float, Search(-6, 6)] = 0.0

        def fit(self, data):
            votes, busy = data.training.reports.bits.sum(axis=2), data.training.busy
            return {"votes": (votes[busy].mean() + votes[~busy].mean()) / 2}

        def receive(self, reports):
            return reports.bits.sum(axis=1) - self.learned["votes"] - self.bias

    base = scenario(rounds=200, replications=4, attacks=[FLIP], defences=[Midpoint()], training=FEW_WINDOWS)
    direct = base.run()
    assert figure(direct, "global_error", "midpoint") < 0.15
    train(base, "midpoint", tmp_path / "m.h5")
    assert_same(direct, base.replace({"defences": [{"model": tmp_path / "m.h5"}]}).run())
    assert Model.load(tmp_path / "m.h5").detector.learned["votes"] > 0
    assert sweep(base, {"seed": [1]}, scheduler=client).summary().drop(columns="seed").equals(direct.summary())
    assert abs(tune(base, optimiser="random", trials=8, scheduler=client).best["bias"]) < 2
    assert (
        "midpoint"
        in arena(base, detectors=["midpoint", "majority"], attacks=["flip"], scheduler=client).ranking().index
    )
    attacked = redteam(base, "midpoint", optimiser="random", trials=6, scheduler=client)
    assert figure(attacked, "global_error", "midpoint") > figure(direct, "global_error", "midpoint")


def test_scenario_fusion_rule_is_fitted(client):
    class Learning(Fusion):
        def fit(self, data):
            return {"votes": data.training.reports.bits.sum(axis=2)[~data.training.busy].max()}

        def decide(self, reports, weights):
            return reports.bits.sum(axis=1) > self.learned["votes"]

    base = scenario(rounds=300, fusion=Learning(), training=FEW_WINDOWS)
    assert figure(base.run(), "global_error") < 0.1
    assert sweep(base, {"seed": [1]}, scheduler=client).summary().drop(columns="seed").equals(base.run().summary())


@pytest.mark.parametrize("rule", ["or", "majority", "optimal_vote"])
def test_counting_rule_roc_matches_binomial_distribution(rule, tmp_path):
    config = {
        "sensing": {"model": {"type": "rates", "pd": 0.6, "pfa": 0.3}},
        "network": {"users": 6, "malicious_users": 0},
    }
    result = Result.load(scenario(rounds=20_000, replications=3, fusion=rule, **config).run().save_in(tmp_path))
    roc, votes = result.roc("none"), np.arange(7, -1, -1)
    assert roc.global_pfa.to_numpy() == pytest.approx(stats.binom.sf(votes - 1, 6, 0.3), abs=0.012)
    assert roc.global_pd.to_numpy() == pytest.approx(stats.binom.sf(votes - 1, 6, 0.6), abs=0.012)
    min_error = ((stats.binom.sf(votes - 1, 6, 0.3) + stats.binom.cdf(votes - 1, 6, 0.6)) / 2).min()
    assert figure(result, "least_error") == pytest.approx(min_error, abs=0.007)
    assert figure(result, "total_error") == pytest.approx(figure(result, "global_pfa") + figure(result, "global_miss"))


def test_equal_gain_roc_matches_single_long_window():
    config = {"network": network(10, 0, -14.0), "channel": {"fading": "none"}, "sensing": {"reports": "soft"}}
    result = scenario(rounds=20_000, replications=10, fusion="equal_gain", operating_pfa=0.05, **config).run()
    roc = result.roc("none").query("0.01 < global_pfa < 0.99")
    assert roc.global_pd.to_numpy() == pytest.approx(unfaded_pd(-14, 2_000, roc.global_pfa.to_numpy()), abs=0.02)
    assert (
        figure(result, "pd_at_pfa", column="low")
        < unfaded_pd(-14, 2_000, 0.05)
        < figure(result, "pd_at_pfa", column="high")
    )


def test_roc_under_reactive_attack_warns():
    result = scenario(rounds=100, attacks=["hit_and_run"]).run()
    with pytest.warns(CrnsimWarning, match="holds only at the arm's own operating point"):
        result.roc("none")
    assert result.seconds["none"] > 0


def test_genie_matches_reference_forward_filter():
    pd, pfa = np.linspace(0.3, 0.8, 8), np.linspace(0.05, 0.3, 8)
    config = {
        "sensing": {"model": {"type": "rates", "pd": pd, "pfa": pfa}},
        "reporting": {"loss": 0.1, "bit_error": 0.02},
    }
    config |= {"licensed_user": {"type": "markov", "duty_cycle": 0.2, "mean_busy_rounds": 4}, "references": ["genie"]}
    trace = Trace(scenario(network={"users": 8, "malicious_users": 3}, attacks=["ssdf"], **config).run(), "genie")
    said, transition_matrix, belief = (
        np.array([pfa, pd]) * 0.96 + 0.02,
        np.array([[15 / 16, 1 / 16], [0.25, 0.75]]),
        np.array([0.8, 0.2]),
    )
    for codes, decision in zip(trace.reports, trace.decisions, strict=True):
        belief = belief * np.where(codes == 1, said, 1 - said)[:, (codes >= 0) & ~trace.malicious].prod(axis=1)
        assert decision == (belief[1] > belief[0])
        belief = belief / belief.sum() @ transition_matrix


def test_genie_attains_bayes_error_under_emulation():
    snr_db, other_db = [-4, -9, -14], [-14, -8, -5]
    attacks = [{"type": "pue", "probability": 0.4, "snr_db": other_db}]
    config = {
        "channel": {"fading": "none"},
        "licensed_user": {"type": "markov", "mean_busy_rounds": 2},
        "references": ["genie"],
    }
    trace = Trace(scenario(rounds=40_000, network=network(3, 0, snr_db), attacks=attacks, **config).run(), "genie")
    outcomes = np.array(list(itertools.product([0, 1], repeat=3)))
    busy, emulated, idle = (
        np.where(outcomes, p, 1 - p).prod(axis=1) for p in (unfaded_pd(snr_db), unfaded_pd(other_db), 0.1)
    )
    assert_rate(trace.decisions != trace.busy, np.minimum(busy, 0.4 * emulated + 0.6 * idle).sum() / 2)


def test_genie_error_rate_in_default_network():
    result = Scenario(seed=7, rounds=2_000, replications=40, attacks=["ssdf"], references=["genie"]).run()
    assert figure(result, "global_error", "genie") == pytest.approx(0.001, abs=0.0003)


@pytest.mark.parametrize("error_db", [0, 3, None])
def test_setup_receives_snr_estimates_and_positions(error_db):
    networks = []

    class Spy(Defence):
        def setup(self, network):
            networks.append(network)

        def receive(self, reports):
            return 0.0

    config = {"users": 400, "geometry": {}, "survey_error_db": error_db}
    users = scenario(rounds=1, network=config, defences=[Spy()]).run().users.isel(replication=0)
    assert networks[0].positions_m[:, 0] == pytest.approx(users.x_m.values, abs=1e-3)
    if error_db is None:
        assert np.ptp(networks[0].snr_db) == np.ptp(networks[0].local_pd) == 0
    else:
        assert np.std(networks[0].snr_db - users.snr_db.values) == pytest.approx(error_db, rel=0.15, abs=1e-5)
