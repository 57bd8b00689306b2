"""Validation of a scenario's bands and access policies."""

from crnsim.base import limits
from crnsim.base.errors import InputError, KeyPath, prefix_error_path, suggest_choice
from crnsim.radio.activity import Markov
from crnsim.scenario.fields import ScenarioFields


def check_bands(scenario: ScenarioFields, arm_names: list[str]) -> None:
    """Raise InputError if the bands, or the attacks, methods and access policies that use them, are inconsistent.

    Args:
        scenario: the scenario to validate.
        arm_names: the names of the other arms, which no access policy may reuse.
    """
    band_count = scenario.bands.number
    if scenario.sensed_bands > band_count:
        problem = f"is {scenario.sensed_bands}, but there are only {band_count} bands. Lower it."
        raise InputError(problem, ("sensing", "bands_per_round"))
    if scenario.measurements and (band_count > 1 or scenario.bands.file or scenario.bands.each):
        raise InputError("are given, but a replayed log is of one band. Remove one of them.", ("bands",))
    activity = scenario.licensed_user
    is_persistent = type(activity) is Markov and activity.mean_busy_rounds * (1 - activity.duty_cycle) >= 1
    if scenario.bands.correlation and not is_persistent:
        problem = "needs a markov licensed user whose state persists. Raise mean_busy_rounds, or give a measured log."
        raise InputError(problem, ("bands", "correlation"))
    for index, attack in enumerate(scenario.list_possible_attacks()):
        path: KeyPath = ("attacks", index, "bands") if index < len(scenario.attacks) else ("spread", "attacks")
        if attack.bands:
            with prefix_error_path(*path):
                attack.bands.check_band_count(band_count)
    for path, method in scenario.get_methods_by_path().items():
        if method.names_attacks and band_count > 1:
            problem = f"is {method.type_name}, which names the attack on one band, but there are {band_count}."
            raise InputError(problem, path)
    _check_policies(scenario, list(arm_names))
    _check_access_state(scenario)


def estimate_access_bytes(scenario: ScenarioFields) -> int:
    """Estimate the memory, in bytes, that one network's access policies and band-learning attacks need."""
    band_count = scenario.bands.number
    policies = [policy for policy, _ in scenario.get_access_arms().values()]
    link_bytes = sum(policy.estimate_state_bytes(band_count) for policy in policies)
    # Each such attack keeps a float32 transition matrix per arm.
    learner_count = sum(bool(attack.bands and attack.bands.type == "learning") for attack in scenario.attacks)
    return scenario.traffic.links * link_bytes + learner_count * len(policies) * 4 * band_count**2


def _check_access_state(scenario: ScenarioFields) -> None:
    state_bytes = estimate_access_bytes(scenario)
    if state_bytes > limits.ACCESS_STATE_BYTES:
        raise InputError(
            f"needs {state_bytes / 2**30:.1f} GiB per network with bands={scenario.bands.number} and "
            f"traffic.links={scenario.traffic.links}, over the limit of {limits.ACCESS_STATE_BYTES >> 30} GiB. "
            "Lower bands or traffic.links, or list fewer policies.",
            ("access",),
        )


def _check_policies(scenario: ScenarioFields, arm_names: list[str]) -> None:
    arms = {method.arm: method for method in scenario.arms if not method.names_attacks}
    choices = ["none", *(name for name in scenario.references if name in ("oracle", "genie")), *arms]
    for index, policy in enumerate(scenario.access):
        if duplicate := next((arm for arm in scenario.get_policy_arms(policy) if arm in arm_names), None):
            raise InputError(f"would be a second arm named '{duplicate}'. Give it another `name`.", ("access", index))
        arm_names += scenario.get_policy_arms(policy)
        if policy.defence not in (None, *choices):
            problem = f"is '{policy.defence}', which is no arm that decides. {suggest_choice(policy.defence, choices)}"
            raise InputError(problem, ("access", index, "defence"))
        if not (policy.knows_truth or arms.get(policy.defence or "", scenario.fusion).decides_in_time):
            raise InputError(
                "uses a defence that decides too late for transmission in the same round. Name another.",
                ("access", index),
            )
