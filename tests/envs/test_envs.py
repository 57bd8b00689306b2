"""The Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import crnsim.envs
from crnsim import InputError, Scenario
from helpers import figure

SSDF = {"rounds": 300, "replications": 3, "seed": 5, "bands": 4, "attacks": [{"type": "ssdf", "probability": 0.8}]}
JAMMER = {"type": "jamming", "bands": "following"}


def select_most_usable_band(observations):
    return observations.reshape(-1, 13)[:, 8:12].argmax(axis=1).reshape(len(observations), -1)


def oppose_last_decision(observations):
    return observations[:, :6] * observations[:, -1:] < 0


def compute_mean_reward(env, agent, seed, rounds):
    observations = env.reset(seed=seed)[0]
    total = 0
    for step in range(rounds):
        observations, rewards, _, truncated, _ = env.step(agent(observations))
        assert truncated.all() == (step == rounds - 1)
        total += rewards.mean()
    return total / rounds


@pytest.mark.parametrize("name", ["Access", "Attack"])
@pytest.mark.parametrize(
    "config", [None, SSDF | {"defences": ["coalition"], "traffic": {"links": 2, "packets_per_round": 0.2}}]
)
def test_env_passes_gymnasium_checker(name, config):
    check_env(gymnasium.make(f"crnsim/{name}-v0", scenario=config).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"defences": ["coalition"]},
        {"attacks": [JAMMER, "hit_and_run"], "traffic": {"packets_per_round": 0.4}},
    ],
)
def test_access_reward_equals_run_metric(changes):
    scenario = Scenario(**SSDF | changes)
    defence = changes.get("defences", ["none"])[0]
    result = scenario.replace({"access": [crnsim.envs.as_policy(select_most_usable_band, defence=defence)]}).run()
    reward = compute_mean_reward(
        gymnasium.make_vec("crnsim/Access-v0", 3, scenario=scenario), select_most_usable_band, 5, 300
    )
    assert 0 < reward == pytest.approx(figure(result, "access_success", "agent"))


@pytest.mark.filterwarnings("ignore::crnsim.CrnsimWarning")
@pytest.mark.parametrize("defence", ["none", "coalition"])
def test_attack_reward_equals_run_metric(defence):
    scenario = Scenario(rounds=300, replications=3, seed=5, network={"snr_db": -10}, defences=["coalition"])
    result = scenario.replace({"attacks": [crnsim.envs.as_attack(oppose_last_decision)]}).run()
    env = gymnasium.make_vec("crnsim/Attack-v0", 3, scenario=scenario, defence=defence)
    assert (
        0
        < compute_mean_reward(env, oppose_last_decision, 5, 300)
        == pytest.approx(figure(result, "global_error", defence))
    )


def test_single_env_equals_first_vector_network():
    single = gymnasium.make("crnsim/Access-v0", scenario=SSDF)
    vector = gymnasium.make_vec("crnsim/Access-v0", 2, scenario=SSDF)
    single.reset(seed=1)
    vector.reset(seed=1)
    for step in range(305):
        if step < 300:
            one = single.step(step % 4)
            many = vector.step([step % 4] * 2)
            assert (one[0].tolist(), one[1], one[3]) == (many[0][0].tolist(), many[1][0], many[3][0])
        else:
            assert not vector.step([0, 0])[3].any()


def test_unseeded_episodes_differ_from_test_networks():
    def run_episode(env, **config):
        env.reset(**config)
        return [env.step(0)[1] for _ in range(300)]

    env = gymnasium.make("crnsim/Access-v0", scenario=SSDF)
    episodes = [run_episode(env), run_episode(env), run_episode(env, seed=5), run_episode(env)]
    assert episodes[2] not in (episodes[0], episodes[1], episodes[3])
    assert episodes[0] != episodes[1]


def test_observations_are_independent_of_unsensed_bands():
    def collect_observations(other):
        bands = [{}, {"licensed_user": {"type": "markov", "duty_cycle": other}}]
        env = gymnasium.make("crnsim/Access-v0", scenario={"bands": bands})
        return np.array([env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(100))])

    assert (collect_observations(0) == collect_observations(1)).all()


def test_delayed_defence_is_rejected():
    with pytest.raises(InputError, match="no decision within its round"):
        gymnasium.make("crnsim/Attack-v0", defence="message_passing")


def test_ambiguous_method_name_resolves_to_defence():
    scenario = Scenario(rounds=300, replications=1, seed=5)
    env = crnsim.envs.AttackEnv(scenario, defence="wsprt")
    observation = env.reset(seed=5)[0]
    errors = 0
    for _ in range(300):
        observation, reward, *_ = env.step(observation[:6] < 0)
        errors += reward
    result = scenario.replace({"attacks": [{"type": "ssdf", "mode": "flip"}], "defences": ["wsprt"]}).run()
    assert errors / 300 == pytest.approx(figure(result, "global_error", "wsprt"))


@pytest.mark.parametrize(("action", "message"), [(9, "integer from 0 to 3"), ([1, 2], "needs 1 for each of 1")])
def test_invalid_action_raises_input_error(action, message):
    env = crnsim.envs.AccessEnv()
    env.reset()
    with pytest.raises(InputError, match=message):
        env.step(action)
