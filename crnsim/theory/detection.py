"""The energy detector. T is the sum of |y|^2 over `samples` samples, at unit noise power; SNRs are per sample."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from crnsim.base.arrays import Floats, from_db
from crnsim.base.errors import InputError, suggest_choice

Signal = Literal["constant_envelope", "gaussian"]
Sampling = Literal["complex", "real"]

_NODES_PER_NEPER = 12
_MIN_NODES = 101
_TAIL = 1e-12
_FADING_TYPES = ("rayleigh", "rician", "nakagami", "lognormal")


def _count_real_components(sampling: Sampling) -> int:
    """Return the number of real values per sample: 2 for complex sampling, and 1 for real."""
    if sampling not in ("complex", "real"):
        raise InputError(f"sampling is '{sampling}'. {suggest_choice(sampling, ['complex', 'real'])}")
    return 2 if sampling == "complex" else 1


def threshold(pfa: ArrayLike, samples: int, sampling: Sampling = "complex") -> Floats:
    """Compute the energy detector's threshold for a false-alarm probability, from the exact chi-square quantile.

    Args:
        pfa: the false-alarm probability, of any shape.
        samples: the number of samples in a sensing window.
        sampling: whether the samples are "complex" or "real".

    Returns:
        The threshold on T, the sum of |y|^2 at unit noise power, in the shape of `pfa`.
    """
    from scipy import special

    component_count = _count_real_components(sampling)
    return 2 * special.gammainccinv(samples * component_count / 2, pfa) / component_count


def false_alarm_probability(threshold: ArrayLike, samples: int, sampling: Sampling = "complex") -> Floats:
    """Compute the energy detector's false-alarm probability.

    Pfa = Q(u, x), the regularised upper gamma function, with u = samples and x = threshold, both halved if real.

    Args:
        threshold: on the sum of |y|^2 at unit noise power, of any shape.
        samples: the number of samples in a sensing window.
        sampling: whether the samples are "complex" or "real".

    Returns:
        Probabilities in the shape of `threshold`.
    """
    return detection_probability(-np.inf, threshold, samples, signal="gaussian", sampling=sampling)


def detection_probability(
    snr_db: ArrayLike,
    threshold: ArrayLike,
    samples: int,
    *,
    signal: Signal = "constant_envelope",
    sampling: Sampling = "complex",
    fading: str = "none",
    fading_parameter: float | None = None,
) -> Floats:
    """Compute the energy detector's detection probability, averaged over block fading.

    With g the SNR times the gain: Pd = MarcumQ_u(sqrt(2 u g), sqrt(2 x)) for a constant envelope, and
    Pd = Q(u, x / (1 + g)) for a Gaussian signal. u = samples and x = threshold, both halved for real sampling.

    Args:
        snr_db: mean per-sample SNR, of any shape that broadcasts with `threshold`; -inf gives Pfa.
        threshold: on the sum of |y|^2 at unit noise power.
        samples: the number of samples in a sensing window.
        signal: the licensed user's signal, "constant_envelope" or "gaussian".
        sampling: whether the samples are "complex" or "real".
        fading: none, rayleigh, rician, nakagami or lognormal.
        fading_parameter: Rician K, Nakagami m, or the log-normal sigma in dB.

    Returns:
        Probabilities in the broadcast shape of `snr_db` and `threshold`.
    """
    from scipy import special

    gains, weights = compute_gain_quadrature(fading, fading_parameter)
    snr = from_db(snr_db)[..., None] * gains
    degrees = samples * _count_real_components(sampling)
    scaled_threshold = np.asarray(threshold)[..., None] * _count_real_components(sampling)
    if signal == "gaussian":
        return special.gammaincc(degrees / 2, scaled_threshold / 2 / (1 + snr)) @ weights
    if signal != "constant_envelope":
        raise InputError(f"signal is '{signal}'. {suggest_choice(signal, ['constant_envelope', 'gaussian'])}")
    # Above this the signal exceeds the threshold by 40 standard deviations, and the series is slow or fails.
    max_noncentrality = (np.sqrt(scaled_threshold) + 40) ** 2
    return (1 - special.chndtr(scaled_threshold, degrees, np.minimum(degrees * snr, max_noncentrality))) @ weights


def compute_gain_quadrature(fading: str, parameter: float | None) -> tuple[Floats, Floats]:
    """Compute (nodes,) power gains and weights for a mean over `fading`, by the trapezoid rule in ln(gain)."""
    if fading == "none" or (fading == "lognormal" and parameter == 0):
        return np.ones(1), np.ones(1)
    if fading not in _FADING_TYPES:
        raise InputError(f"fading is '{fading}'. {suggest_choice(fading, ['none', *_FADING_TYPES])}")
    if parameter is None and fading != "rayleigh":
        raise InputError(f"fading is '{fading}', which needs a fading_parameter.")
    from scipy import special  # scipy.stats has these distributions, but is slow to import.

    shape = 1.0 if parameter is None or fading == "rayleigh" else parameter
    if fading == "lognormal":
        sigma = shape * np.log(10) / 10
        gains = _build_nodes(*np.exp(sigma * special.ndtri(_TAIL) * np.array([1, -1])))
        weights = np.exp(-((np.log(gains) / sigma) ** 2) / 2)
    elif fading == "rician":
        gains = _build_nodes(*special.chndtrix([_TAIL, 1 - _TAIL], 2, 2 * shape) / (2 * (shape + 1)))
        amplitude = np.sqrt((shape + 1) * gains)
        direct = np.sqrt(shape)
        weights = gains * np.exp(-((amplitude - direct) ** 2)) * special.i0e(2 * amplitude * direct)
    else:
        gains = _build_nodes(special.gammaincinv(shape, _TAIL) / shape, special.gammainccinv(shape, _TAIL) / shape)
        weights = np.exp(shape * (np.log(gains) - gains + 1))
    return gains, weights / weights.sum()


def _build_nodes(low: float, high: float) -> Floats:
    return np.geomspace(low, high, max(_MIN_NODES, int(_NODES_PER_NEPER * np.log(high / low))))


def threshold_for_pd(
    pd: float, snr_db: float, samples: int, *, signal: Signal = "constant_envelope", sampling: Sampling = "complex"
) -> float:
    """Compute the energy detector's threshold at which an unfaded signal is detected with probability `pd`.

    Args:
        snr_db: the per-sample SNR.
        samples: the number of samples in a sensing window.

    Returns:
        The threshold on the sum of |y|^2, at unit noise power.
    """
    from scipy import special

    snr = from_db(snr_db)
    component_count = _count_real_components(sampling)
    if signal == "gaussian":
        return float((1 + snr) * threshold(pd, samples, sampling))
    return float(special.chndtrix(1 - pd, samples * component_count, samples * component_count * snr) / component_count)


def snr_wall_db(noise_uncertainty_db: ArrayLike) -> Floats:
    """Compute the SNR wall in dB, below which no sample count gives reliable detection (Tandra and Sahai, 2008).

    The wall is rho - 1/rho for a noise power in [1/rho, rho], where rho is `noise_uncertainty_db` as a ratio.
    """
    rho = from_db(noise_uncertainty_db)
    return 10 * np.log10(rho - 1 / rho)


def normalised_throughput(pfa: ArrayLike, sensing_s: ArrayLike, round_s: float) -> Floats:
    """Compute the fraction of idle airtime that secondary users get: (1 - sensing_s / round_s)(1 - pfa).

    Args:
        pfa: the global false-alarm probability.
        sensing_s: the sensing time per round, in seconds.
        round_s: the length of a round, in seconds.
    """
    return (1 - np.asarray(sensing_s) / round_s) * (1 - np.asarray(pfa))


def approximate_pfa_for_pd(pd: float, snr_db: float, samples: ArrayLike) -> Floats:
    """Approximate the false-alarm probability at a target `pd`, for complex PSK, after Liang and others (2008).

    Pfa = Q(sqrt(2 g + 1) Qinv(pd) + g sqrt(samples)), with Q the normal tail and g the per-sample SNR as a ratio.
    """
    from scipy import special

    snr = from_db(snr_db)
    return special.ndtr(np.sqrt(2 * snr + 1) * special.ndtri(pd) - snr * np.sqrt(samples))


def spectral_efficiency(
    pd: ArrayLike,
    pfa: ArrayLike,
    sensing_s: ArrayLike,
    round_s: float,
    *,
    duty_cycle: float,
    link_snr_db: float,
    snr_db: float,
) -> Floats:
    """Compute a secondary link's mean rate in bit/s/Hz, including transmissions after a missed detection.

    (1 - sensing_s / round_s) [P0 (1 - Pfa) log2(1 + s) + P1 (1 - Pd) log2(1 + s / (1 + g))]

    Args:
        duty_cycle: P1 = 1 - P0, the probability that the band is busy.
        link_snr_db: s, the secondary link's SNR.
        snr_db: g, the licensed user's SNR at the secondary receiver.
    """
    link_snr = from_db(link_snr_db)
    idle_rate = (1 - duty_cycle) * np.log2(1 + link_snr) * normalised_throughput(pfa, sensing_s, round_s)
    busy_rate = (
        duty_cycle * np.log2(1 + link_snr / (1 + from_db(snr_db))) * normalised_throughput(pd, sensing_s, round_s)
    )
    return idle_rate + busy_rate
