"""Seeding, the standard keyword arguments, copying and pickling."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import crnsim.envs

ENV_IDS = ["crnsim/Access-v0", "crnsim/Attack-v0"]
CONFIG = {
    "rounds": 30,
    "bands": 2,
    "attacks": [{"type": "jamming", "bands": "following"}, "hit_and_run"],
    "defences": ["q_trust"],
}


def sample_actions(env, step_count):
    env.action_space.seed(0)
    return [env.action_space.sample() for _ in range(step_count)]


def play_actions(env, actions):
    return [[np.asarray(value).tolist() for value in env.step(action)[:4]] for action in actions]


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_unseeded_sync_copies_play_different_episodes(env_id):
    envs = gymnasium.make_vec(env_id, 3, vectorization_mode="sync")
    envs.reset()
    actions = np.zeros_like(envs.action_space.sample())
    observations = np.stack([envs.step(actions)[0] for _ in range(200)], axis=1)
    assert len(np.unique(observations, axis=0)) == 3


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_render_mode_accepts_only_none(env_id):
    assert gymnasium.make(env_id, render_mode=None).render_mode is None
    assert gymnasium.make_vec(env_id, 2, render_mode=None).render_mode is None
    with pytest.raises(TypeError, match="renders nothing"):
        gymnasium.make_vec(env_id, 2, render_mode="rgb_array")


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize(("max_episode_steps", "expected_steps"), [(3, [2, 6, 10]), (50, [5]), (-1, [5])])
def test_max_episode_steps_truncates_as_the_time_limit_wrapper_does(env_id, max_episode_steps, expected_steps):
    for mode in ("vector_entry_point", "sync"):
        envs = gymnasium.make_vec(env_id, 2, mode, max_episode_steps=max_episode_steps, scenario={"rounds": 6})
        envs.reset(seed=0)
        truncations = [all(step[3]) for step in play_actions(envs, sample_actions(envs, 12))]
        assert np.flatnonzero(truncations).tolist() == expected_steps


def test_max_episode_steps_of_zero_is_refused():
    with pytest.raises(crnsim.InputError, match="max_episode_steps is 0"):
        gymnasium.make_vec(ENV_IDS[0], 2, max_episode_steps=0)


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("clone_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_clone_continues_identically_and_independently(env_id, is_vector, clone_env):
    env = gymnasium.make_vec(env_id, 2, scenario=CONFIG) if is_vector else gymnasium.make(env_id, scenario=CONFIG)
    env = clone_env(env)
    actions = sample_actions(env, 30)
    env.reset()
    play_actions(env, actions[:12])
    clone = clone_env(env)
    assert play_actions(clone, actions[12:]) == play_actions(env, actions[12:])
    assert np.array_equal(clone.reset()[0], env.reset()[0])
    assert play_actions(env, actions) == play_actions(clone, actions)


def test_pickled_env_with_plugin_file_and_trained_detector_continues_in_another_process(tmp_path):
    (tmp_path / "plugin.py").write_text("""
import crnsim

class Deviation(crnsim.Detector, name="deviation"):
    def fit(self, data):
        self._mean = data.training.reports.bits.mean()

    def score(self, reports):
        return abs(reports.bits.mean(axis=0) - self._mean)
""")
    config = {"plugins": [tmp_path / "plugin.py"], "detectors": ["deviation"], "rounds": 60, "epoch_rounds": 20}
    config["training"] = {"windows": 5, "validation_windows": 2, "calibration_windows": 5}
    env = crnsim.envs.AttackEnv(config | {"attacks": ["ssdf"]})
    actions = sample_actions(env, 60)
    env.reset(seed=1)
    play_actions(env, actions[:25])
    script = (
        "import pickle, sys; env, actions = pickle.load(sys.stdin.buffer); print([env.step(a)[1] for a in actions])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((env, actions[25:])))
    assert output.decode().strip() == str([env.step(action)[1] for action in actions[25:]])
