"""Access policies, queues and attacks that choose bands, against theory."""

import numpy as np
import pytest

from crnsim import AccessPolicy, Attack, InputError, PluginError, plot, sweep
from crnsim.results.answer import build_answer
from helpers import assert_rate, figure, network, scenario

PERFECT_SENSING = {
    "network": {"users": 1, "malicious_users": 0},
    "sensing": {"model": {"type": "rates", "pd": 1, "pfa": 0}},
}
ALWAYS_IDLE = {"licensed_user": {"type": "markov", "duty_cycle": 0}}
HIGH_SNR = {"network": network(3, 0, 20.0), "sensing": {"pfa": 1e-6}, "channel": {"fading": "none"}}


def assert_metric_close(result, arm, expected, metric="access_success"):
    value, low, high = (figure(result, metric, arm, column) for column in ("value", "low", "high"))
    assert abs(value - expected) <= (high - low) + 5e-4, f"{arm}: {value}"  # Four standard errors, and the rounding.


@pytest.mark.parametrize(("bands", "myopic", "omniscient"), [(2, 0.700, 0.750), (8, 0.832, 0.996)])
def test_myopic_access_success_matches_reference_values(bands, myopic, omniscient):
    result = scenario(replications=60, bands=bands, access=["myopic", "random", "omniscient"], **PERFECT_SENSING).run()
    for arm, expected in (("myopic", myopic), ("random", 0.5), ("omniscient", omniscient)):
        assert_metric_close(result, arm, expected)
        assert figure(result, "interference", arm) == 0


def test_random_access_success_grows_with_bands_per_round():
    experiment = scenario(replications=30, bands=8, access=["random"], **PERFECT_SENSING)
    assert_metric_close(experiment.replace({"sensing.bands_per_round": 3}).run(), "random", 1 - 0.5**3)


def test_all_policies_outperform_random_on_heterogeneous_bands():
    bands = [{"licensed_user": {"type": "markov", "duty_cycle": duty_cycle}} for duty_cycle in (0.8, 0.7, 0.15, 0.6)]
    result = scenario(replications=16, rounds=1_000, bands=bands, access=AccessPolicy.names(), **PERFECT_SENSING).run()
    assert (result.compare("random", metric="access_success").high < -0.25).all()
    assert (result.compare("omniscient", metric="access_success").low > 0).all()


def test_packet_delay_matches_queueing_formula():
    # Poisson batches and a geometric service: the mean wait is (2 - a) / (2 (s - a)) rounds.
    config = {"licensed_user": {"type": "markov", "mean_busy_rounds": 2}, "traffic": {"packets_per_round": 0.3}}
    result = scenario(rounds=5_000, replications=40, access=["myopic"], **config, **PERFECT_SENSING).run()
    assert_metric_close(result, "myopic", 2.0 * 1.7 / 0.4, "packet_delay_s")
    assert_metric_close(result, "myopic", 0.3)


def test_full_buffer_drops_excess_packets():
    traffic = {"packets_per_round": 4, "buffer_packets": 30}
    result = scenario(replications=10, access=["random"], traffic=traffic, **ALWAYS_IDLE, **PERFECT_SENSING).run()
    assert_metric_close(result, "random", 0.75 - 30 / 8_000, "dropped")


def test_collision_rate_and_fairness_match_theory():
    result = scenario(
        replications=20,
        bands=4,
        access=["random", "omniscient"],
        traffic={"links": 3},
        **ALWAYS_IDLE,
        **PERFECT_SENSING,
    ).run()
    assert_metric_close(result, "random", 0.75**2)
    assert_metric_close(result, "random", 1 - 0.75**2, "collisions")
    assert figure(result, "fairness", "random") > 0.999
    assert figure(result, "throughput", "omniscient") == 3


class Alternating(AccessPolicy):
    def setup(self, spectrum):
        self._round = 0

    def choose(self):
        self._round += 1
        return self._round // 10 % 2


def test_handoff_blocks_transmission_for_handoff_rounds():
    result = scenario(
        rounds=999, bands=2, access=[Alternating()], traffic={"handoff_rounds": 3}, **ALWAYS_IDLE, **PERFECT_SENSING
    ).run()
    assert figure(result, "handoffs", "Alternating") == 99 / 999
    assert figure(result, "access_success", "Alternating") == (999 - 3 * 99) / 999


def test_missed_detection_counts_as_interference():
    config = PERFECT_SENSING | {"sensing": {"model": {"type": "rates", "pd": 0.8, "pfa": 0.1}}}
    result = scenario(replications=30, bands=3, access=["random"], **config).run()
    assert_metric_close(result, "random", 0.5 * 0.2, "interference")
    assert_metric_close(result, "random", 0.5 * 0.9)


def run_with_jammer(choice, access=("random",), rounds=200):
    jammer = {"type": "jamming", "mode": "constant", "snr_db": 20, "bands": choice}
    return scenario(rounds=rounds, bands=5, attacks=[jammer], access=access, **ALWAYS_IDLE, **HIGH_SNR).run()


def test_jammer_band_selection_follows_type():
    def get_jammed_bands(choice):
        return run_with_jammer(choice).bands.interfered.values[0]

    assert (get_jammed_bands([1, 3]) == [0, 1, 0, 1, 0]).all()
    assert (np.diff(get_jammed_bands({"type": "sweeping", "dwell_rounds": 2}).argmax(axis=1)[::2]) % 5 == 1).all()
    hops = get_jammed_bands({"type": "random", "width": 2})
    assert (hops.sum(axis=1) == 2).all()
    assert_rate(hops[:, 0], 0.4)


def test_following_jammer_targets_last_used_band():
    bands = run_with_jammer("following").bands.isel(policy=0)
    sent = bands.sent.values[:-1]
    assert (bands.interfered.values[1:] == sent)[sent.any(axis=1)].all()


def test_learning_jammer_predicts_hopping_sequence():
    class Hopping(AccessPolicy):
        def setup(self, spectrum):
            self._band = 0

        def choose(self):
            return self._band

        def learn(self, feedback):
            self._band = (self._band + 2 * feedback.sent) % 5 if feedback.sent else (self._band + 1) % 5

    following, learning = (
        figure(run_with_jammer(choice_type, [Hopping()], 1_000), "access_success", "Hopping")
        for choice_type in ("following", "learning")
    )
    assert following > 0.99
    assert learning < 0.7


def test_q_learning_avoids_sweeping_jammer():
    result = run_with_jammer("sweeping", ["random", "q_learning"], 3_000)
    assert figure(result, "access_success", "q_learning") > 0.9 > figure(result, "access_success", "random")


def test_policy_result_is_independent_of_other_arms():
    config = {
        "rounds": 400,
        "replications": 3,
        "bands": 3,
        "attacks": [{"type": "ssdf", "mode": "always_busy"}],
        "fusion": {"type": "k_of_n", "k": 7},
    }
    joint_result = scenario(access=["myopic", "ucb"], defences=["coalition"], **config).run()
    single_result = scenario(access=[{"type": "myopic", "defence": "coalition"}], defences=["coalition"], **config).run(
        batch_networks=1
    )
    assert figure(joint_result, "access_success", "myopic+coalition") == figure(
        single_result, "access_success", "myopic"
    )
    assert figure(single_result, "access_success", "myopic") > 2 * figure(joint_result, "access_success", "myopic")


def test_block_decisions_equal_per_round_decisions():
    class Listener(Attack):
        knows = ("broadcast",)

        def run(self, ctx):
            while True:
                yield ctx.broadcast()

    config = {"rounds": 300, "bands": 3, "access": ["myopic"], "reporting": {"loss": 0.2}}
    assert scenario(**config).run().bands.equals(scenario(attacks=[Listener()], **config).run().bands)


def test_out_of_range_band_raises_plugin_error():
    class OutOfRange(AccessPolicy):
        def choose(self):
            return 3

    with pytest.raises(PluginError, match="access policy 'OutOfRange' must choose a band from 0 to 2"):
        scenario(bands=3, access=[OutOfRange()]).run()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"bands": 2, "sensing": {"bands_per_round": 3}}, "only 2 bands"),
        ({"bands": 2, "attacks": [{"type": "ssdf", "bands": [2]}]}, r"attacks\[0\].bands.indices include 2"),
        ({"access": [{"type": "myopic", "defence": "coalition"}]}, "no arm that decides"),
        ({"access": [{"type": "myopic", "defence": "optimum_fusion"}], "defences": ["optimum_fusion"]}, "too late"),
        ({"access": ["myopic", "myopic"]}, "second arm"),
        ({"bands": {"count": 3, "correlation": 0.5}, "licensed_user": "on_off"}, "needs a markov"),
        ({"bands": 5_000}, "bands"),
    ],
)
def test_invalid_access_config_raises_input_error(config, cause):
    with pytest.raises(InputError, match=cause):
        scenario(**config)


@pytest.mark.parametrize(("bands", "sensed"), [(1, 1), (2, 2), (4, 1), (4, 4)])
def test_omniscient_links_use_all_free_bands(bands, sensed):
    config = PERFECT_SENSING | {"bands": bands, "access": ["omniscient"], "traffic": {"links": 3}}
    result = scenario(rounds=200, **config).replace({"sensing.bands_per_round": sensed} if bands > 1 else {}).run()
    free = (~result.traces.busy.values.astype(bool)).reshape(-1, bands).sum(axis=1)
    assert figure(result, "access_success", "omniscient") == pytest.approx(np.minimum(free, 3).mean() / 3)


def test_blocked_queue_delay_equals_half_run_length():
    config = PERFECT_SENSING | {
        "licensed_user": {"type": "markov", "duty_cycle": 1},
        "traffic": {"packets_per_round": 2},
    }
    result = scenario(rounds=400, access=["random"], **config).run()
    assert figure(result, "packet_delay_s", "random") == pytest.approx(400, rel=0.1)


def test_compare_and_plot_default_to_access_success(client):
    grid = sweep(scenario(rounds=200, replications=3, access=["myopic", "random"]), {"bands": [4, 8]}, scheduler=client)
    assert grid.compare("myopic", "random").difference.min() > 0.1
    table = build_answer(grid).table
    assert {table.header[column] for (_, column), mark in table.marks.items() if mark == "best"} == {"myopic"}
    assert "deliver" in plot(grid).axes[0].get_ylabel()


@pytest.mark.parametrize("policy", ["q_learning", {"type": "particle_swarm", "particles": 200}])
def test_oversized_policy_state_is_refused_naming_bands_and_links(policy):
    with pytest.raises(InputError, match=r"bands=1024 and traffic\.links=256, over the limit of 1 GiB"):
        scenario(rounds=10, bands=1024, traffic={"links": 256}, access=[policy])


def test_large_policy_state_lowers_batch_size():
    batch_link_counts = []

    class Large(AccessPolicy):
        takes_stacks = True

        def estimate_state_bytes(self, band_count):
            return 2**27

        def setup(self, spectrum):
            self._shape = spectrum.shape
            batch_link_counts.append(spectrum.shape[0])

        def choose(self):
            return np.zeros(self._shape)

    scenario(rounds=5, replications=6, bands=2, access=[Large()]).run()
    assert batch_link_counts == [2, 2, 2]


def test_duplicate_arm_name_raises_input_error():
    with pytest.raises(InputError, match=r"second arm named 'myopic\+wsprt'"):
        scenario(access=[{"type": "random", "name": "myopic+wsprt"}, "myopic"], defences=["wsprt"])
