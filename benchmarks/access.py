"""Time the environments against CartPole, and runs by band count: python benchmarks/access.py"""

import baselines
import gymnasium
import numpy as np

import crnsim.envs  # noqa: F401
from crnsim import Scenario

SSDF = Scenario(bands=8, network={"users": 10, "malicious_users": 3}, attacks=[{"type": "ssdf", "probability": 0.8}])


def measure_step_rate(environment, step_count):
    """Return the steps per second of `environment`, including resets. Actions are sampled before the timing."""
    actions = [environment.action_space.sample() for _ in range(step_count)]
    env_count = getattr(environment, "num_envs", 1)

    def run_steps():
        environment.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = environment.step(action)
            if env_count == 1 and (terminated or truncated):
                environment.reset()

    return step_count * env_count / baselines.seconds(run_steps, 2)


if __name__ == "__main__":
    cart_pole = measure_step_rate(gymnasium.make("CartPole-v1"), 50_000)
    print(f"CartPole: {cart_pole:,.0f} steps/s")
    for name, defence in (("Access", "none"), ("Access", "coalition"), ("Attack", "none")):
        kwargs = {"id": f"crnsim/{name}-v0", "scenario": SSDF, "defence": defence}
        single_rate = measure_step_rate(gymnasium.make(**kwargs), SSDF.rounds)
        vector_rate = measure_step_rate(
            gymnasium.make_vec(num_envs=256, **kwargs), SSDF.rounds if defence == "none" else 500
        )
        print(
            f"{name}, {defence}: {single_rate:,.0f} steps/s alone; "
            f"{vector_rate:,.0f} for 256, {vector_rate / cart_pole:.1f} times CartPole"
        )
    base_scenario = Scenario(**baselines.scenario(50, 20_000))
    times = np.array(
        [baselines.seconds(base_scenario.replace({"bands": bands}).run) / bands for bands in (1, 2, 8, 32, 128)]
    )
    print("Time per band at 1, 2, 8, 32 and 128 bands:", (times / times[0]).round(2))
