"""Isolation of plug-ins' state, timeouts and training from other networks and methods."""

import numpy as np
import pytest
import xarray as xr

from crnsim import Attack, CountingRule, CrnsimWarning, Detector, InputError, PluginError, sweep, train
from crnsim.parallel.payload import PayloadBuilder
from helpers import Trace, figure, network, scenario

SMALL = {"rounds": 300, "training": {"calibration_windows": 12}}
SMALL_TRAINED = {"rounds": 300, "training": {"windows": 20, "calibration_windows": 12}}
STRENGTH = 0.5


class Global(Attack):
    def run(self, ctx):
        yield ctx.wait(STRENGTH)


@pytest.mark.parametrize("block_rounds", [None, 1])
def test_fractional_timeout_is_rounded_up(block_rounds):
    class Late(Attack):
        def run(self, ctx):
            yield ctx.env.timeout(20.5)
            while True:
                ctx.report(~(yield ctx.sensed()).bits)

    lied = Trace(scenario(rounds=40, attacks=[Late()]).run(block_rounds=block_rounds)).lied
    assert lied.any(axis=1).tolist() == [False] * 21 + [True] * 19


def test_attack_state_is_reset_per_network():
    class TenRounds(Attack):
        _round_count: int = 0

        def run(self, ctx):
            while self._round_count < 10:
                ctx.report(~(yield ctx.sensed(until=ctx.round + 1)).bits)
                self._round_count += 1

    assert (
        scenario(rounds=30, replications=3, attacks=[TenRounds()]).run().traces.lied.sum(["round", "user"]) == 60
    ).all()


def test_stateful_detector_is_reset_and_holds_false_positive_rate():
    class Cumulative(Detector):
        _total: float = 0

        def score(self, reports):
            self._total = self._total + (reports.bits != (reports.vote_share > 0.5)[:, None]).mean(axis=0)
            return self._total

    experiment = scenario(
        rounds=500, replications=20, attacks=["ssdf"], detectors=[Cumulative(false_accusation_rate=0.05)]
    )
    result = experiment.run()
    assert result.users.score.isel(epoch=0).max() <= 1
    assert figure(result, "attacker_pfa", "Cumulative", "low") <= 0.05 < figure(result, "attacker_pd", "Cumulative")


def test_detector_state_is_isolated_per_network():
    class SnrCaching(Detector):
        _snr_db: np.ndarray | None = None

        def score(self, reports):
            if self._snr_db is None:
                self._snr_db = reports.network.snr_db
            assert (self._snr_db == reports.network.snr_db).all()
            return self._snr_db

    users = scenario(replications=3, detectors=[SnrCaching()], **SMALL).run().users
    assert np.allclose(users.score, users.snr_db.broadcast_like(users.score))


@pytest.mark.parametrize("detector", ["wsprt", "set_net", {"type": "lstm", "task": "attack_type"}], ids=str)
def test_batched_scores_equal_per_network_scores(detector):
    spread = {"attacks": ["ssdf", "hit_and_run", None]}
    experiment = scenario(replications=9, spread=spread, detectors=["set_net"], **SMALL_TRAINED)
    experiment = experiment.replace({"rounds": 120, "detectors": [detector]})
    batched = experiment.run()
    per_network = experiment.run(batch_networks=1)
    group = "attack_types" if isinstance(detector, dict) else "users"
    xr.testing.assert_allclose(batched.group(group), per_network.group(group), atol=1e-5)
    assert batched.traces.equals(per_network.traces)


def test_late_detector_state_is_isolated_per_network():
    class Blacklist(Detector):
        def score(self, reports):
            if (stuck := reports.bits.all(axis=0)).any():
                self._stuck_users = stuck
            return getattr(self, "_stuck_users", stuck) + reports.bits.mean(axis=0)

    attacks = [{"type": "ssdf", "mode": "always_busy", "start_round": 1_900}]
    users = scenario(replications=3, attacks=attacks, detectors=[Blacklist()]).run().users
    assert ((users.score > 1) == users.attacking).all()


def test_omitted_weights_default_to_one():
    class OptionalWeights(Detector):
        fallback: float | None = None

        def score(self, reports):
            return reports.bits.mean(axis=0)

        def weigh(self, reports):
            return np.arange(20) if reports.bits[0, 0] else self.fallback and np.full(20, self.fallback)

    result = scenario(
        detectors=[OptionalWeights(name="unstated"), OptionalWeights(name="ones", fallback=1)], **SMALL
    ).run()
    assert (Trace(result, "unstated").decisions == Trace(result, "ones").decisions).all()


@pytest.mark.parametrize("rounds", [100, 20_000])
@pytest.mark.parametrize("knowledge", [(), ("broadcast",)])
def test_attack_without_loop_raises_plugin_error(rounds, knowledge):
    class Once(Attack):
        knows = knowledge

        def run(self, ctx):
            ctx.report(~(yield ctx.sensed()).bits)

    with pytest.raises(PluginError, match="returned after its first block"):
        scenario(rounds=rounds, attacks=[Once()]).run()


def test_ineffective_detector_and_attack_emit_warnings():
    class BinaryScoring(Detector):
        def score(self, reports):
            return Detector.build("reputation").score(reports) > 0.2

    with pytest.warns(CrnsimWarning, match="'BinaryScoring' will accuse nobody"):
        assert not scenario(attacks=["ssdf"], detectors=[BinaryScoring()], **SMALL).run().users.accused.any()
    with pytest.warns(CrnsimWarning, match="No attack happens"):
        scenario({"rounds": 100}, attacks=[{"type": "ssdf", "start_round": 100}]).run()


def test_fit_mutation_does_not_affect_other_learners():
    class Mutating(Detector):
        def fit(self, data):
            data.training.reports.bits[:] = data.training.honest[:] = False

        def score(self, reports):
            return reports.bits.mean(axis=0)

    alone = scenario(attacks=["ssdf"], detectors=["knn"], **SMALL_TRAINED).run()
    after = scenario(attacks=["ssdf"], detectors=[Mutating(), "knn"], **SMALL_TRAINED).run()
    assert alone.users.score.sel(detector="knn").equals(after.users.score.sel(detector="knn"))


def test_in_memory_model_keeps_weights_through_replace_and_sweep(client):
    model = train(scenario(attacks=[{"type": "ssdf", "mode": "always_busy"}], **SMALL_TRAINED), "logistic_regression")
    experiment = scenario(attacks=["ssdf"], detectors=[model], **SMALL)
    swept = sweep(experiment, {"detectors.0.false_accusation_rate": [0.01, 0.1]}, scheduler=client).summary()
    assert set(swept[swept.metric == "attacker_auc"].value) == {
        figure(experiment.run(), "attacker_auc", "logistic_regression")
    }
    with pytest.raises(InputError, match="differs from what the model was trained with"):
        experiment.replace({"detectors.0.c": 5})


def test_sweep_fingerprint_depends_on_class_name_and_globals(monkeypatch):
    before = PayloadBuilder().compute_fingerprint(scenario(attacks=[Global]))
    monkeypatch.setitem(Global.run.__globals__, "STRENGTH", 0.6)
    assert PayloadBuilder().compute_fingerprint(scenario(attacks=[Global])) != before
    with pytest.raises(PluginError, match="Two different classes are named 'Global'"):
        sweep(scenario(attacks=[Global, type("Global", (Global,), {"__module__": __name__})]), {"seed": [1]})


def test_bare_array_of_tiny_scores_keeps_auc():
    class Tiny(Detector):
        def assess(self, windows):
            return Detector.build("reputation").assess(windows).scores * 1e-60

    result = scenario(attacks=["ssdf"], detectors=[Tiny(), "reputation"], **SMALL).run()
    assert figure(result, "attacker_auc", "Tiny") == figure(result, "attacker_auc", "reputation")


def test_custom_counting_rule_receives_scalars():
    class Third(CountingRule):
        def needed(self, voters):
            return max(1, int(voters / 3))

    trace = Trace(scenario(network=network(9), fusion=Third(), reporting={"loss": 0.3}).run())
    assert (trace.decisions == (trace.said.sum(axis=1) >= np.maximum(1, (trace.reports >= 0).sum(axis=1) // 3))).all()


def test_assigning_frozen_attribute_suggests_private_name():
    class FrozenAssigning(Detector):
        def score(self, reports):
            self.mean = 1

    with pytest.raises(PluginError, match=r"Keep state in self\._mean"):
        scenario(detectors=[FrozenAssigning()], **SMALL).run()
