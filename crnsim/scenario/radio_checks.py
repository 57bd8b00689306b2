"""Validation of a scenario's sensors, transmitters and movement."""

from crnsim.attacks.base import OutsideAttack
from crnsim.base import limits
from crnsim.base.errors import InputError, KeyPath, prefix_error_path
from crnsim.base.settings import iter_nested
from crnsim.fusion.consensus import Consensus
from crnsim.radio.markov_chain import check_spell_length
from crnsim.radio.movement import Movement, Track
from crnsim.radio.network import Transmitter, check_one_per_user
from crnsim.radio.several import list_transmitters
from crnsim.scenario.fields import ScenarioFields
from crnsim.sensing.formats import build_report_format

_MAX_GENIE_TRANSMITTERS = 7


def check_radio(scenario: ScenarioFields) -> None:
    """Raise InputError if the report format, threshold, transmitters, movement or reference arms are inconsistent."""
    _check_reports(scenario)
    _check_threshold(scenario)
    for plan in scenario.get_band_plans():
        plan.activity.check_round_length(scenario.round_s)
        transmitters = list_transmitters(plan.activity)
        if scenario.sensing.model.stated_rates() and (len(transmitters) > 1 or transmitters[0].has_location):
            problem = "is several, but stated rates have no radio for them. Give one activity."
            raise InputError(problem, ("licensed_user",))
    for path, transmitter in scenario.get_licensed_transmitters().items():
        check_transmitter(scenario, transmitter, path)
    _check_movement(scenario, scenario.network.movement, scenario.users, ("network", "movement"))
    for path, method in scenario.get_methods_by_path().items():
        if scenario.network.movement and isinstance(method, Consensus) and not method.graph.same_in_every_network:
            problem = "depends on the users' positions, but they move. Use a graph that does not, such as ring."
            raise InputError(problem, (*path, "graph"))
    if scenario.network.geometry:
        _check_track_origins(scenario)
    build_report_format(scenario.build_receiver(), scenario.reporting)
    _check_assumed_activity(scenario)
    _check_references(scenario)


def check_transmitter(scenario: ScenarioFields, transmitter: Transmitter, path: KeyPath) -> None:
    """Raise InputError at `path` if the SNRs, position or movement of `transmitter` do not fit the network."""
    check_one_per_user(transmitter.snr_db, scenario.users, (*path, "snr_db"))
    geometry = scenario.network.geometry
    if transmitter.position_m and not geometry:
        raise InputError("needs network.geometry. Add that, or give snr_db instead.", (*path, "position_m"))
    _check_movement(
        scenario, transmitter.movement, 1, (*path, "licensed_movement" if path == ("network",) else "movement")
    )
    is_static = transmitter.position_m and not (transmitter.movement or scenario.network.movement)
    if is_static and geometry and geometry.is_correlated and scenario.users > limits.SHADOWED_USERS:
        raise InputError(
            f"is set for {scenario.users:,} users, but correlated shadowing takes cubic time and is limited to "
            f"{limits.SHADOWED_USERS:,}. Set it to 0, or use fewer users.",
            ("network", "geometry", "decorrelation_m"),
        )


def _check_movement(scenario: ScenarioFields, movement: Movement | None, mover_count: int, path: KeyPath) -> None:
    if not (movement and (geometry := scenario.network.geometry)):
        return
    if scenario.measurements or scenario.sensing.model.stated_rates():
        raise InputError("has no effect with measurements or sensing.model: rates, which use no SNRs. Remove it.", path)
    if geometry.shadowing_db and not geometry.decorrelation_m:
        problem = (
            "is 0, but under movement shadowing follows position. Give the distance over which it changes, such as 50."
        )
        raise InputError(problem, ("network", "geometry", "decorrelation_m"))
    with prefix_error_path(*path):
        movement.check(mover_count, movement.side_m or geometry.side_m, scenario.round_s)
        movement.check_duration(scenario.total_rounds * scenario.round_s)


def _check_track_origins(scenario: ScenarioFields) -> None:
    """Refuse tracks in degrees that are projected about different origins."""
    tracks = [(path, block) for path, block in iter_nested(scenario) if isinstance(block, Track)]
    origins = [(path, origin) for path, track in tracks if (origin := track.get_origin_deg()) is not None]
    for path, origin in origins[1:]:
        if tuple(origin) != tuple(origins[0][1]):
            raise InputError(
                "differs between two tracks in degrees, so their relative positions would be wrong. Give both the "
                "same origin_deg.",
                (*path, "origin_deg"),
            )


def _check_reports(scenario: ScenarioFields) -> None:
    sensing = scenario.sensing
    reporting = scenario.reporting
    if sensing.sensing_s > scenario.round_s:
        raise InputError(
            f"take {sensing.sensing_s:g} s at this sample rate, but a round lasts {scenario.round_s:g} s. Use fewer.",
            ("sensing", "samples"),
        )
    if sensing.reports == "soft" and reporting.bit_error:
        raise InputError("applies to hard reports, but these are soft. Set it to 0.", ("reporting", "bit_error"))
    if sensing.reports == "soft" and reporting.snr_db is not None:
        problem = "inverts bits, but soft reports have none. Set sensing.reports: quantised, or remove it."
        raise InputError(problem, ("reporting", "snr_db"))
    if sensing.reports != "hard" and (reason := scenario.explain_missing_energies()):
        raise InputError(f"is {sensing.reports}, but {reason}.", ("sensing", "reports"))
    if sensing.reports not in ("hard", "soft") and scenario.measurements:
        problem = f"is {sensing.reports}, whose levels need a noise distribution, which a log lacks. Use hard or soft."
        raise InputError(problem, ("sensing", "reports"))


def _check_threshold(scenario: ScenarioFields) -> None:
    sensing = scenario.sensing
    fixed_reason = scenario.explain_fixed_threshold()
    if sensing.target_pd and (fixed_reason or scenario.measurements):
        reason = fixed_reason or "a log's thresholds are set by its idle rounds"
        raise InputError(f"cannot be met, since {reason}. Remove it.", ("sensing", "target_pd"))
    if sensing.target_pd and not isinstance(scenario.network.snr_db, float):
        raise InputError("needs one SNR to design for. Set network.snr_db to a number.", ("sensing", "target_pd"))
    if sensing.target_pd and scenario.compute_fusion_local_pfa():
        raise InputError("and fusion.global_pfa both set the users' threshold. Remove one.", ("sensing", "target_pd"))
    if fixed_reason and scenario.compute_fusion_local_pfa():
        raise InputError(f"would set the users' threshold, but {fixed_reason}. Remove it.", ("fusion", "global_pfa"))


def _check_assumed_activity(scenario: ScenarioFields) -> None:
    """Refuse an assumed duty cycle and busy period that no Markov chain has. An omitted one takes its true value."""
    if not (scenario.assumed and scenario.assumed.is_active):
        return
    for plan in {plan.kind: plan for plan in scenario.get_band_plans()}.values():
        stated = scenario.build_public_settings(scenario.build_receiver(plan.channel), plan.stated)
        if stated.mean_busy_rounds:
            path = ("assumed", "duty_cycle")
            check_spell_length(stated.duty_cycle, stated.mean_busy_rounds, "assumed.mean_busy_rounds", path)


def _check_references(scenario: ScenarioFields) -> None:
    transmitter_count = max(len(list_transmitters(plan.activity)) for plan in scenario.get_band_plans())
    if "theory" in scenario.references:
        if scenario.measurements or not scenario.build_receiver().has_closed_form:
            raise InputError(
                "include theory, which needs a simulated radio with built-in fading, and none if the noise is "
                "uncertain. Remove it.",
                ("references",),
            )
        if scenario.network.impairments and scenario.network.impairments.is_active:
            problem = "include theory, whose closed forms do not hold under network.impairments. Remove one of them."
            raise InputError(problem, ("references",))
        if transmitter_count * scenario.bands.number > 1 or scenario.is_moving or scenario.sensing.switch_within_window:
            problem = "include theory, which needs one band, with one static licensed user and no switch_within_window."
            raise InputError(f"{problem} Remove it.", ("references",))
    transmitter_count += sum(isinstance(attack, OutsideAttack) for attack in scenario.attacks)
    if "genie" in scenario.references and transmitter_count > _MAX_GENIE_TRANSMITTERS:
        problem = f"include genie, which is limited to {_MAX_GENIE_TRANSMITTERS} transmitters, licensed or not."
        raise InputError(f"{problem} Remove it.", ("references",))
