"""A key that the user wrote takes effect, or is refused."""

import numpy as np
import pytest

from crnsim import InputError, Scenario, sweep
from helpers import FAULTS, ROOT, Trace, assert_rate, network, scenario

BITS, POWERS = ({"file": FAULTS / name} for name in ("log.csv", "plog.csv"))
RATES = {"type": "rates"}


@pytest.mark.parametrize(
    ("config", "refused_key"),
    [
        ({"sensing": {"pfa": 0.001, "target_pd": 0.9}, "network": {"snr_db": -10}}, "sensing.pfa"),
        ({"sensing": {"pfa": 0.1}, "fusion": {"type": "or", "global_pfa": 0.01}}, "sensing.pfa"),
        ({"sensing": {"noise": "worst_case"}}, "sensing.noise"),
        ({"sensing": {"model": RATES, "samples": 50}}, "sensing.samples"),
        ({"sensing": {"model": RATES}, "network": {"snr_db": 3}}, "network.snr_db"),
        ({"sensing": {"model": RATES, "reports": "soft"}}, "sensing.reports"),
        ({"sensing": {"model": RATES}, "attacks": ["pue"]}, r"attacks\[0\]"),
        ({"network": {"users": 30, "secondary_users": 14}}, "network.secondary_users"),
        ({"network": {"geometry": {"decorrelation_m": 9}}}, "network.geometry.decorrelation_m"),
        ({"channel": {"fading": {"type": "none", "coherence_rounds": 3}}}, "channel.fading.coherence_rounds"),
        ({"attacks": [{"type": "ssdf", "random_phase": True}]}, r"attacks\[0\].random_phase"),
        ({"attacks": [{"type": "jamming", "report_loss": 0.9}]}, r"attacks\[0\].report_loss"),
        ({"spread": {"attacks": [{"type": "pue", "users": 2}]}}, r"spread.attacks\[0\].users"),
        ({"fusion": {"type": "consensus", "discard": 2}}, "fusion.discard"),
        ({"fusion": {"type": "consensus", "global_pfa": 0.2}}, "fusion.global_pfa"),
        ({"defences": [{"type": "or", "global_pfa": 0.2}]}, r"defences\[0\].global_pfa"),
        ({"detectors": [{"type": "set_net", "preprocessing": "bins"}]}, r"detectors\[0\].preprocessing"),
        ({"detectors": [{"type": "lstm", "task": "attack_type", "memory": 0.5}]}, r"detectors\[0\].memory"),
        ({"measurements": BITS, "fusion": {"type": "or", "global_pfa": 0.01}}, "fusion.global_pfa"),
        ({"measurements": BITS, "sensing": {"pfa": 0.2}}, "sensing.pfa"),
        ({"measurements": BITS, "network": {"snr_db": -20}}, "network.snr_db"),
        ({"measurements": BITS, "network": {"malicious_users": 2}, "attacks": ["offset"]}, r"attacks\[0\]"),
        ({"measurements": POWERS, "sensing": {"samples": 2}}, "sensing.samples"),
        ({"measurements": POWERS, "sensing": {"target_pd": 0.9}, "network": {"snr_db": 200}}, "sensing.target_pd"),
    ],
)
def test_overruled_key_is_refused(config, refused_key):
    with pytest.raises(InputError, match=f"^{refused_key} "):
        Scenario(**config)


def test_replace_may_overrule_existing_key_but_refuses_ineffective_change(tmp_path):
    averaging = Scenario(fusion={"type": "consensus", "method": "w_msr", "discard": 2}).replace(
        {"fusion.method": "average"}
    )
    (tmp_path / "s.yaml").write_text(averaging.to_yaml())
    assert (
        Scenario.load(tmp_path / "s.yaml").fusion.method
        == Scenario(**averaging.to_resolved_dict()).fusion.method
        == "average"
    )
    with pytest.raises(InputError, match=r"fusion\.discard is 3, but has no effect"):
        averaging.replace({"fusion.discard": 3})
    with pytest.raises(InputError, match=r"sensing\.pfa is 0\.2, but has no effect"):
        Scenario(sensing={"pfa": 0.2}).replace({"fusion": {"type": "or", "global_pfa": 0.1}})


def test_sweep_requires_varied_key_to_take_effect_at_one_point(client):
    with pytest.raises(InputError, match="no effect at any point"):
        sweep(scenario(), {"sensing.noise": ["uniform", "worst_case"]}, scheduler=client)
    vary = {"sensing.noise": ["uniform", "worst_case"], "sensing.noise_uncertainty_db": [0, 1]}
    assert not sweep(scenario(rounds=10), vary, scheduler=client).failures


@pytest.mark.parametrize("sensing", [{"noise_uncertainty_db": 0.5}, {"model": "paper_eq4", "sampling": "real"}])
def test_target_pd_is_met_by_any_model_and_under_uncertain_noise(sensing):
    config = {"network": network(10, 0, -6.0), "channel": {"fading": "none"}, "sensing": sensing | {"target_pd": 0.8}}
    trace = Trace(scenario(**config).run())
    assert_rate(trace.said[trace.busy], 0.8)


def test_total_user_count_is_independent_of_malicious_users():
    by_total = scenario(rounds=50, network={"users": 20, "malicious_users": 9}, attacks=["ssdf"])
    by_parts = scenario(rounds=50, network={"secondary_users": 11, "malicious_users": 9}, attacks=["ssdf"])
    assert np.array_equal(Trace(by_total.run()).reports, Trace(by_parts.run()).reports)
    assert by_total.replace({"network.malicious_users": 2}).users == 20


UNPLACED = {"type": "several", "transmitters": [{"snr_db": -8}, {"snr_db": -12}]}
TRACK = {"type": "track", "points": [[0, -3_000, 0], [100, -1_000, 0]]}


@pytest.mark.parametrize(
    ("config", "refused_key"),
    [
        ({"sensing": {"reports": "quantised", "bits": 8}}, "sensing.bits"),
        ({"training": {"windows": 7}}, "training.windows"),
        ({"training": {"windows": 7}, "detectors": ["reputation"]}, "training.windows"),
        ({"training": {"calibration_windows": 7}, "defences": ["svm_fusion"]}, "training.calibration_windows"),
        ({"attacks": [{"type": "ssdf", "bands": "sweeping"}]}, r"attacks\[0\].bands"),
        ({"attacks": [{"type": "jamming", "bands": "following"}], "bands": 2}, r"attacks\[0\].bands.type"),
        ({"attacks": [{"type": "ssdf", "start_round": 2_000}]}, r"attacks\[0\].start_round"),
        ({"network": {"survey_error_db": 6}}, "network.survey_error_db"),
        ({"traffic": {"links": 2}}, "traffic.links"),
        ({"traffic": {"handoff_rounds": 5}, "access": ["random"]}, "traffic.handoff_rounds"),
        ({"network": {"geometry": {"shadowing_db": 4}}, "licensed_user": UNPLACED}, "network.geometry.shadowing_db"),
        ({"network": {"geometry": {}, "movement": "gauss_markov"}, "licensed_user": UNPLACED}, "network.movement"),
        (
            {"network": {"geometry": {"licensed_position_m": [5, 5]}, "licensed_movement": TRACK}},
            "network.geometry.licensed_position_m",
        ),
        ({"round_s": 5}, "round_s"),
    ],
)
def test_run_refuses_unused_key_but_stored_scenario_runs(config, refused_key):
    loaded = scenario(**config)
    with pytest.raises(InputError, match=f"^{refused_key} .*has no effect"):
        loaded.run()
    assert not Scenario(**loaded.to_resolved_dict()).get_unused_keys()


def test_change_may_leave_earlier_key_unused_but_must_itself_be_used(tmp_path):
    changed = scenario(rounds=20, access=["random"], traffic={"links": 2}).replace({"access": []})
    (tmp_path / "s.yaml").write_text(changed.to_yaml())
    assert Scenario.load(tmp_path / "s.yaml").run().summary().equals(changed.run().summary())
    with pytest.raises(InputError, match=r"traffic\.links is 3, but has no effect"):
        changed.replace({"traffic.links": 3}).run()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"plot": {"y": "global_eror"}}, r"^plot\.y .*Did you mean 'global_error'"),
        ({"plot": {"x": "network.snr_db"}}, r"^plot\.x "),
        ({"plot": {"curves": "arms"}}, r"^plot\.curves .*Did you mean 'arm'"),
        ({"plot": {"panels": ["sed"]}, "sweep": {"vary": {"seed": [1, 2]}}}, r"^plot\.panels .*Did you mean 'seed'"),
        ({"plot": {"where": {"ar": "none"}}}, r"^plot\.where "),
        ({"precision": {"half_width": 0.1, "metric": "global_eror"}}, r"^precision\.metric "),
        ({"precision": {"half_width": 0.1, "most_replications": 10**6}}, r"^precision\.most_replications "),
    ],
)
def test_bad_plot_or_precision_is_refused_before_simulating(config, message):
    def fail_on_progress(*arguments):
        pytest.fail("The simulation started.")

    with pytest.raises(InputError, match=message):
        scenario(rounds=5_000, **config).run(progress=fail_on_progress)


@pytest.mark.parametrize("path", sorted((ROOT / "scenarios").rglob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_scenario_has_no_unused_key(path):
    assert Scenario.load(path).get_unused_keys() == {}
