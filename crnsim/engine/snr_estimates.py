"""The fusion centre's estimates of the users' mean SNRs and positions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from crnsim.base.arrays import Floats, copy_read_only, from_db
from crnsim.base.network_settings import NOMINAL_SNR_DB, PublicSettings
from crnsim.base.streams import Streams
from crnsim.radio.links import RouteCursor
from crnsim.radio.several import LicensedTransmitter, enumerate_joint_states
from crnsim.sensing.receiver import Receiver
from crnsim.sensing.segments import Radio


def compute_equivalent_snr_db(
    snrs_db: Sequence[Floats], transmitters: Sequence[LicensedTransmitter], receiver: Receiver
) -> Floats:
    """Compute the SNR at which one transmitter has the same detection probability as several, in busy rounds.

    It solves Pd(snr) = E[Pd(sum of the active transmitters' SNRs) | a protected transmitter is on].

    Args:
        snrs_db: for each transmitter, the (users,) mean SNRs.
        transmitters: the licensed transmitters, which are independent.
        receiver: gives Pd as a function of the SNR.

    Returns:
        (users,) SNRs in dB.
    """
    if len(snrs_db) == 1:
        return snrs_db[0]
    duty_cycles = np.array([transmitter.activity.busy_share() for transmitter in transmitters])
    is_protected = [transmitter.protected for transmitter in transmitters]
    states = enumerate_joint_states(len(snrs_db))
    busy_states = states[(states & is_protected).any(axis=1)]
    probabilities = np.where(busy_states, duty_cycles, 1 - duty_cycles).prod(axis=1) + 1e-12
    pd_by_state = receiver.interpolate_pd(10 * np.log10(busy_states @ from_db(snrs_db)))
    return receiver.solve_snr_db(np.average(pd_by_state, 0, probabilities))


def add_snr_error(exact: PublicSettings, error_db: float | None, streams: Streams, *stream_keys: int) -> PublicSettings:
    """Replace the exact SNRs by the fusion centre's estimates.

    Args:
        exact: the settings with the true SNRs.
        error_db: the standard deviation of the Gaussian error, or None if the centre assumes a nominal SNR.
        streams: the network's random streams.
        stream_keys: distinguish the estimates of one network.
    """
    if error_db == 0:
        return exact
    if error_db is None:
        return replace(exact, snr_db=copy_read_only(np.full(exact.users, NOMINAL_SNR_DB)), survey_error_db=None)
    snr_db = exact.snr_db + streams("survey", *stream_keys).normal(0, error_db, exact.users)
    return replace(exact, snr_db=copy_read_only(snr_db), survey_error_db=error_db)


def make_snr_estimator(radio: Radio, initial: PublicSettings) -> Callable[[int], PublicSettings]:
    """Make a function that returns a moving network's estimated settings at a round. Call it with increasing rounds.

    Args:
        radio: the network's radio, whose users have a route.
        initial: the estimated settings at round 0.
    """
    assert radio.site.route
    link_followers = [link.make_snr_job_factory() for link in radio.site.licensed]
    walk = RouteCursor(radio.site.route)

    def estimate_settings(round_index: int) -> PublicSettings:
        snrs_db = [follow_link(round_index, 1)()[0].astype(float) for follow_link in link_followers]
        snr_db = compute_equivalent_snr_db(snrs_db, radio.transmitters, radio.receiver)
        positions_m = walk.positions(round_index, 1)[0].astype(float)
        exact = replace(initial, snr_db=copy_read_only(snr_db), positions_m=copy_read_only(positions_m))
        return add_snr_error(exact, initial.survey_error_db, radio.streams, round_index)

    return estimate_settings
