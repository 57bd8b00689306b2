"""A replayed log is never scored in sample, trains learners, has named attackers and keeps its clock."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crnsim
from crnsim import Defence, Detector, InputError
from crnsim.sensing.log_calibration import find_block_edges, fit_calibration
from helpers import Trace, assert_rate, figure, scenario, shared


def make_log(seed=0, round_count=1_000, user_count=6, signal_db=2.0):
    rng = np.random.default_rng(seed)
    truth = np.arange(round_count) // 10 % 2
    power_dbm = rng.normal(-90 + signal_db * truth[:, None], 1, (round_count, user_count))
    return pd.DataFrame(power_dbm).add_prefix("rx").assign(truth=truth)


@pytest.fixture
def save(tmp_path):
    def save_frame(frame, name="log.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save_frame


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_no_block_holds_more_than_a_fifth_of_either_state(states):
    busy = np.array(states)
    edges = find_block_edges(busy)
    assert (edges[0], edges[-1]) == (0, len(busy))
    assert (np.diff(edges) > 0).all()
    for flags in (busy, ~busy):
        assert np.add.reduceat(flags.astype(int), edges[:-1]).max() <= np.ceil(flags.sum() / 5)


@pytest.mark.parametrize(("idle_count", "pfa"), [(19, 0.1), (12, 0.01), (200, 0.05)])
def test_fitted_threshold_has_the_stated_pfa_on_unseen_readings(idle_count, pfa):
    rng = np.random.default_rng(1)
    levels_db = rng.normal(size=(idle_count + 1, 8_000))
    calibration = fit_calibration(levels_db[1:], np.zeros(idle_count, bool), pfa)
    assert_rate(levels_db[0] > calibration.thresholds_db, pfa)


class RatesAtSetup(Defence):
    """Reads the rates only in `setup`, as a user's defence may."""

    def setup(self, network):
        self._margin = network.local_pd.sum() + network.local_pfa.sum() + network.duty_cycle
        RECORDED.append(self._margin)

    def receive(self, reports):
        return self._margin


RECORDED = []


def test_readings_of_a_block_do_not_reach_its_thresholds_or_rates(save):
    log = make_log()
    block = slice(*find_block_edges(log.truth.to_numpy() == 1)[2:4])
    altered = log.copy()
    altered.iloc[block.start + 1 : block.stop, :-1] += 5
    bits, rates = [], []
    for frame, name in ((log, "a.csv"), (altered, "b.csv")):
        RECORDED.clear()
        result = scenario(measurements={"file": save(frame, name)}, defences=[RatesAtSetup()]).run()
        bits.append(Trace(result).reports[block.start])
        rates.append(list(RECORDED))
        # Each copy's constant margin appears in as many rounds as its fold has.
        assert len(result.roc("RatesAtSetup")) > 2
    assert (bits[0] == bits[1]).all()
    assert [one == other for one, other in zip(*rates, strict=True)] == [index == 2 for index in range(len(rates[0]))]


def test_each_fold_is_decided_with_rates_from_the_other_rounds(save):
    rng = np.random.default_rng(2)
    truth = np.arange(200) // 5 % 2 == 1
    bits = rng.random((200, 5)) < np.where(truth[:, None], [0.9, 0.7, 0.6, 0.55, 0.5], 0.3)
    path = save(pd.DataFrame(bits.astype(int)).add_prefix("rx").assign(truth=truth))
    decisions = Trace(scenario(measurements={"file": path}, fusion="chair_varshney").run()).decisions
    edges = find_block_edges(truth)
    for start, stop in itertools.pairwise(edges):
        outside = np.r_[:start, stop:200]
        pd_, pfa = (
            (bits[outside][rows].sum(axis=0) + 0.5) / (rows.sum() + 1) for rows in (truth[outside], ~truth[outside])
        )
        odds = np.where(bits[start:stop], np.log(pd_ / pfa), np.log((1 - pd_) / (1 - pfa))).sum(axis=1)
        odds += np.log(truth[outside].mean() / (1 - truth[outside].mean()))
        assert (decisions[start:stop] == (odds > 0))[np.abs(odds) > 1e-3].all()


def test_rows_after_the_replayed_rounds_change_nothing(save):
    log = pd.read_csv(shared("powder/rss.csv"))
    whole, cut = (
        scenario(measurements={"file": save(frame, name)}, rounds=700, fusion="optimal_vote").run().summary()
        for frame, name in ((log, "whole.csv"), (log[:700], "cut.csv"))
    )
    pd.testing.assert_frame_equal(whole, cut)


def test_calibration_log_sets_the_thresholds_by_receiver_name(save):
    earlier, later = make_log(seed=1), make_log(seed=2)
    earlier["rx0"] += 10
    calibration = save(earlier[earlier.columns[::-1]], "earlier.csv")
    trace = Trace(scenario(measurements={"file": save(later), "calibration": calibration}).run())
    thresholds = np.quantile(earlier[earlier.truth == 0].iloc[:, :-1], 0.9, axis=0, method="weibull")
    assert (trace.said == (later.iloc[:, :-1].to_numpy() > thresholds)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log, "same readings"),
        (lambda log: log[300:800], "same readings"),
        (lambda log: make_log(seed=5).drop(columns="rx3"), "no receiver 'rx3'"),
        (lambda log: make_log(seed=5).drop(columns="truth"), "no truth column"),
        (lambda log: (make_log(seed=5) > -89).astype(int).assign(truth=log.truth), "holds bits"),
    ],
)
def test_unusable_calibration_log_is_refused(save, change, message):
    log = make_log()
    with pytest.raises(InputError, match=rf"measurements\.calibration .*{message}"):
        scenario(measurements={"file": save(log), "calibration": save(change(log), "earlier.csv")})


def test_false_accusation_rate_holds_for_a_receiver_unlike_the_surrogate_networks(save):
    log = make_log(round_count=4_000, user_count=10, signal_db=4)
    rng = np.random.default_rng(3)
    log["rx0"] = np.where(np.arange(4_000) // 400 % 2, log.rx0, rng.normal(-90, 1, 4_000))  # Deaf half of the time.
    result = scenario(measurements={"file": save(log)}, rounds=4_000, detectors=["reputation"]).run()
    assert figure(result, "attacker_pfa", "reputation") <= 0.02


class WindowRecorder(Detector):
    def fit(self, data):
        RECORDED[:] = [data]

    def score(self, reports):
        return reports.bits.mean(axis=0)


def test_learner_trains_on_disjoint_stretches_of_the_training_log(save, tmp_path):
    earlier = make_log(seed=1)
    earlier.iloc[::3, 0] = np.nan
    save(earlier, "earlier.csv")
    (tmp_path / "train.yaml").write_text(
        "measurements: {file: earlier.csv}\nnetwork: {malicious_users: 2}\nattacks: [ssdf]"
    )
    training = {"scenario": tmp_path / "train.yaml", "windows": 40}
    scenario(measurements={"file": save(make_log())}, detectors=[WindowRecorder()], training=training).run()
    (data,) = RECORDED
    assert data.training.first_round.max() + 50 <= data.validation.first_round.min()
    rounds = data.training.first_round[:, None] + np.arange(50)
    assert (data.training.busy == earlier.truth.to_numpy()[rounds]).all()
    assert (data.training.reports.heard[..., 0] == (rounds % 3 != 0)).all()
    assert (data.training.attacking.sum(axis=1) == 2).all()


def test_training_on_the_tested_log_is_refused(save, tmp_path):
    path = save(make_log())
    (tmp_path / "train.yaml").write_text("measurements: {file: log.csv}")
    with pytest.raises(InputError, match="scored in sample"):
        scenario(measurements={"file": path}, detectors=["knn"], training={"scenario": tmp_path / "train.yaml"})


def test_dataset_of_a_log_holds_its_rounds(save, tmp_path):
    log = make_log().assign(truth=np.random.default_rng(0).integers(2, size=1_000))
    replay = scenario(measurements={"file": save(log)})
    rows = pd.read_csv(crnsim.dataset(replay, tmp_path / "windows.csv", windows=10))
    for part, stretch in {"training": slice(600), "validation": slice(600, 800), "test": slice(800, None)}.items():
        truth = log.truth.to_numpy(np.int8)[stretch].tobytes()
        assert all(row.tobytes() in truth for row in rows[rows.part == part].filter(like="busy_").to_numpy(np.int8))


def test_attack_takes_over_the_named_receivers(save):
    attacks = [{"type": "ssdf", "users": ["rx4", "rx1"]}]
    keys = {"measurements": {"file": save(make_log())}, "replications": 3, "detectors": ["knn"]}
    result = scenario(**keys, attacks=attacks, training={"windows": 20}).run()
    assert (result.users.controlled.values == [False, True, False, False, True, False]).all()
    assert (result.traces.lied.values.any(axis=1) == result.users.controlled.values).all()
    with pytest.raises(InputError, match=r"attacks\[0\]\.users has 'rx9'"):
        scenario(**keys, attacks=[{"type": "ssdf", "users": ["rx9"]}])


def test_named_and_random_attackers_share_the_malicious_count():
    attacks = [{"type": "ssdf", "users": [0, 7]}, "byzantine"]
    controlled = scenario(rounds=50, replications=30, attacks=attacks).run().users.controlled.values
    assert controlled[:, [0, 7]].all()
    assert (controlled.sum(axis=1) == 6).all()
    assert not np.delete(controlled, [0, 7], axis=1).all(axis=0).any()


@pytest.mark.parametrize(
    ("step_s", "keys", "expected_s"), [(4, {}, 200), (600, {}, 30_000), (600, {"round_s": 3}, 150)]
)
def test_time_to_detection_follows_the_clock_of_the_log(save, step_s, keys, expected_s):
    log = make_log(user_count=10, signal_db=6).assign(time=np.arange(1_000) * step_s)
    attacks = [{"type": "ssdf", "users": ["rx1"]}]
    result = scenario(measurements={"file": save(log)}, attacks=attacks, detectors=["reputation"], **keys).run()
    assert figure(result, "time_to_detection_s", "reputation") == expected_s


def test_frames_replay_as_their_files_do(save):
    log, earlier = make_log(), make_log(seed=1)
    files = {"file": save(log), "calibration": save(earlier, "earlier.csv")}
    for in_memory, on_disk in ((log, files["file"]), ({"file": log, "calibration": earlier}, files)):
        assert (
            Trace(scenario(measurements=in_memory).run()).reports == Trace(scenario(measurements=on_disk).run()).reports
        ).all()


@pytest.mark.parametrize("reports", ["hard", "soft"])
def test_replay_keeps_missing_readings_and_flips_the_attacker(save, reports):
    log = make_log()
    log.loc[::7, "rx2"] = np.nan
    keys = {"measurements": {"file": save(log)}, "sensing": {"reports": reports}, "network": {"malicious_users": 1}}
    honest, attacked = (Trace(scenario(attacks=attacks, **keys).run()) for attacks in ([], ["ssdf"]))
    assert (attacked.reports == np.where(log.iloc[:, :-1].isna(), -1, honest.said ^ attacked.malicious)).all()
    assert (attacked.busy == log.truth).all()
    with pytest.raises(InputError, match="no channel to transmit in"):
        scenario(attacks=["pue"], **keys)


def test_powder_replay_holds_its_pfa_and_detectors_rank_injected_attackers():
    keys = {"measurements": {"file": shared("powder/rss.csv")}, "replications": 10}
    plain = scenario(**keys).run()
    assert figure(plain, "local_pfa") == pytest.approx(0.1, abs=0.03)
    detectors = ["reputation", {"type": "gru_svm", "training_epochs": 3}]
    attacks = [{"type": "ssdf", "probability": 0.8}]
    result = scenario(network={"malicious_users": 6}, attacks=attacks, detectors=detectors, **keys).run()
    assert figure(result, "global_pd") < figure(plain, "global_pd") - 0.03
    assert all(figure(result, "attacker_auc", arm) > 0.94 for arm in ("reputation", "gru_svm"))
