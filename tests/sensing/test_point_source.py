"""A sensor that is given samples receives an interferer as a point source."""

import numpy as np
import pytest

from crnsim import Sensor
from helpers import Trace, assert_rate, network, scenario


class EigenvalueRatio(Sensor):
    takes_stacks = True

    def statistic(self, iq):
        eigenvalues = np.linalg.eigvalsh(iq @ iq.conj().swapaxes(-1, -2))
        return eigenvalues[:, -1] / eigenvalues[:, 0]


class ScaleFreeEigenvalueRatio(EigenvalueRatio):
    takes_stacks = ignores_noise_power = True


SENSOR = EigenvalueRatio()


def sense_idle_band(model, attacks, sampling="complex"):
    sensing = {"model": model, "antennas": 3, "samples": 32, "sampling": sampling}
    idle = {"type": "trace", "states": [0]}
    config = scenario(
        rounds=300, network=network(5), channel={"fading": "none"}, licensed_user=idle, sensing=sensing, attacks=attacks
    )
    return Trace(config.run()).said


@pytest.mark.parametrize(
    ("sensor", "sampling", "attacks"),
    [
        (SENSOR, "complex", [{"type": "jamming", "mode": "constant", "snr_db": -5}]),
        (SENSOR, "complex", [{"type": "pue", "copies_feature": False, "probability": 1, "snr_db": -5}]),
        (ScaleFreeEigenvalueRatio(), "real", [{"type": "jamming", "mode": "constant", "snr_db": -8.0103}] * 2),
    ],
)
def test_false_alarm_rate_under_interferer_matches_spiked_wishart(sensor, sampling, attacks):
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((20_000, 3, 32))
    if sampling == "complex":
        samples = samples + 1j * rng.standard_normal(samples.shape)
    threshold = np.quantile(np.linalg.cond(samples), 0.9)
    samples[:, 0] *= np.sqrt(1 + 3 * 10**-0.5)
    expected_pfa = np.mean(np.linalg.cond(samples) > threshold)
    assert expected_pfa > 0.3
    assert_rate(sense_idle_band(sensor, attacks, sampling), expected_pfa)


def test_negligible_jammer_leaves_receiver_noise_unchanged():
    jammed = sense_idle_band(SENSOR, [{"type": "jamming", "mode": "constant", "snr_db": -150}])
    assert (jammed == sense_idle_band(SENSOR, [])).all()
