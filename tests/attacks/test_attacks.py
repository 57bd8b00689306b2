"""The effect of each attack, against a closed form or an independent computation, and the attack interface."""

import numpy as np
import pytest
from scipy import stats

from crnsim import Attack, OutsideAttack, PluginError
from helpers import Trace, assert_rate, figure, network, scenario, unfaded_pd

PD = unfaded_pd(-10)


def run_attacks(*attacks, honest=6, malicious=5, rounds=20_000, **config):
    config = {"network": network(honest, malicious, -10.0), "channel": {"fading": "none"}} | config
    return Trace(scenario(rounds=rounds, attacks=attacks, **config).run())


@pytest.mark.parametrize("reports", ["hard", "soft"])
@pytest.mark.parametrize(
    ("mode", "to_busy", "to_idle"),
    [("always_busy", 0.6, 0), ("always_idle", 0, 0.6), ("flip", 0.6, 0.6), ("random", 0.3, 0.3)],
)
def test_ssdf_rates_match_poisson_binomial(mode, to_busy, to_idle, reports):
    trace = run_attacks({"type": "ssdf", "mode": mode, "probability": 0.6}, sensing={"reports": reports})
    for rounds, sensed in ((trace.busy, PD), (~trace.busy, 0.1)):
        reported = sensed * (1 - to_idle) + (1 - sensed) * to_busy
        assert_rate(trace.said[rounds][:, trace.malicious], reported)
        assert_rate(trace.decisions[rounds], stats.poisson_binom([sensed] * 6 + [reported] * 5).sf(5))


def test_flipping_half_of_users_blinds_fusion_centre():
    trace = run_attacks("ssdf", honest=5, malicious=5, rounds=100_000)
    blind = stats.poisson_binom([PD] * 5 + [1 - PD] * 5).sf(5), stats.poisson_binom([0.1] * 5 + [0.9] * 5).sf(5)
    assert_rate(trace.decisions[trace.busy], blind[0])
    assert_rate(trace.decisions[~trace.busy], blind[1])
    assert trace.said[trace.busy].mean() == pytest.approx(
        trace.said[~trace.busy].mean(), abs=4 * (0.5 / 500_000) ** 0.5
    )


def test_falsified_energy_follows_claimed_state_distribution():
    trace = run_attacks("ssdf", network=network(0, 5, 0.0), sensing={"reports": "soft", "pfa": 1e-6})
    assert stats.kstest(200 * trace.energies[trace.busy].ravel(), stats.gamma(200).cdf).pvalue > 1e-4
    assert stats.kstest(400 * trace.energies[~trace.busy].ravel(), stats.ncx2(400, 400).cdf).pvalue > 1e-4


def test_offset_scales_energy_or_shifts_threshold():
    attack, soft = {"type": "offset", "offset_db": 0.3}, {"reports": "soft"}
    before, after, hard = run_attacks(sensing=soft), run_attacks(attack, sensing=soft), run_attacks(attack)
    np.testing.assert_allclose(after.energies, before.energies * np.where(after.malicious, 10**0.03, 1), rtol=1e-6)
    assert_rate(hard.said[~hard.busy][:, hard.malicious], stats.gamma.sf(stats.gamma.isf(0.1, 200) / 10**0.03, 200))


def test_attack_trace_matches_schedule():
    schedule = {"start_round": 10, "stop_round": 52, "on_rounds": 5, "off_rounds": 15}
    before, after = run_attacks(rounds=100), run_attacks({"type": "ssdf", **schedule}, rounds=100)
    expected = np.isin(np.arange(100), [*range(10, 15), *range(30, 35), 50, 51])[:, None] & after.malicious
    assert (after.attacking == expected).all()
    assert (after.lied == expected).all()
    assert ((before.reports != after.reports) == expected).all()


def test_byzantine_attackers_invert_their_majority():
    before, after = run_attacks(), run_attacks({"type": "byzantine", "probability": 0.7})
    sensed_bits, sent = before.said[:, after.malicious], after.said[:, after.malicious]
    is_falsifying = (sent == (sensed_bits.sum(axis=1) < 3)[:, None]).all(axis=1)
    assert_rate(is_falsifying, 0.7)
    assert (sent == sensed_bits)[~is_falsifying].all()


def test_hit_and_run_matches_reference_recursion():
    trace = run_attacks(
        {"type": "hit_and_run", "retreat_at": 0.4, "resume_at": 0.2, "memory_rounds": 20}, malicious=2, rounds=3_000
    )
    suspicion, is_falsifying = 0.0, True
    for sent, lied, decision in zip(
        trace.said[:, trace.malicious], trace.lied[:, trace.malicious], trace.decisions, strict=True
    ):
        assert (lied == is_falsifying).all()
        suspicion += ((sent != decision).mean() * is_falsifying - suspicion) / 20
        is_falsifying = suspicion < 0.4 if is_falsifying else suspicion < 0.2
    assert 0.2 < trace.lied[:, trace.malicious].mean() < 0.8


def test_swing_falsifies_only_pivotal_rounds():
    before, after = run_attacks(honest=8, malicious=3), run_attacks("swing", honest=8, malicious=3)
    busy_vote_count = before.said[:, ~before.malicious].sum(axis=1)
    can_swing = (busy_vote_count <= 5) & (busy_vote_count + 3 > 5)
    assert (after.lied.any(axis=1) == can_swing).all()
    assert (after.decisions == before.decisions ^ can_swing).all()


def test_mimic_keeps_honest_rates_with_correlated_errors():
    trace = run_attacks("mimic")
    sent = trace.said[:, trace.malicious]
    assert (sent == sent[:, :1]).all()
    assert_rate(sent[trace.busy, 0], PD)
    assert_rate(sent[~trace.busy, 0], 0.1)


@pytest.mark.parametrize("mode", ["selfish", "constant"])
def test_emulation_raises_false_alarm_rate(mode):
    trace = run_attacks({"type": "pue", "mode": mode, "probability": 0.5, "snr_db": -12})
    assert not trace.lied.any()
    assert_rate(trace.transmitting[~trace.busy], 0.5)
    assert_rate(trace.said[~trace.busy & trace.transmitting], unfaded_pd(-12))
    assert_rate(trace.said[~trace.busy & ~trace.transmitting], 0.1)
    if mode == "selfish":
        assert not trace.transmitting[trace.busy].any()
    else:
        assert_rate(trace.said[trace.busy & trace.transmitting], unfaded_pd(10 * np.log10(10**-1 + 10**-1.2)))


def test_emulator_position_and_power_set_snr():
    network_config = {"secondary_users": 2, "malicious_users": 0, "geometry": {"positions_m": [[100, 0], [200, 0]]}}
    trace = run_attacks({"type": "pue", "position_m": [0, 0], "power_dbm": -12}, network=network_config)
    for user, snr_db in enumerate([-8, -8 - 30 * np.log10(2)]):
        assert_rate(trace.said[~trace.busy, user], unfaded_pd(snr_db))


def test_jamming_adds_noise_and_destroys_reports():
    trace = run_attacks({"type": "jamming", "probability": 0.4, "target": "both", "report_loss": 0.3, "snr_db": -10})
    level, received = stats.chi2.isf(0.1, 400) / 1.1, trace.reports >= 0
    assert_rate(trace.transmitting, 0.4)
    assert_rate(~received[trace.transmitting], 0.3)
    assert received[~trace.transmitting].all()
    assert_rate(trace.said[(trace.transmitting & ~trace.busy)[:, None] & received], stats.chi2.sf(level, 400))
    assert_rate(trace.said[(trace.transmitting & trace.busy)[:, None] & received], stats.ncx2.sf(level, 400, 40 / 1.1))


def test_reactive_jammer_transmits_after_idle_decision():
    trace = run_attacks({"type": "jamming", "mode": "reactive"}, rounds=1_000)
    assert (trace.transmitting[1:] == ~trace.decisions[:-1]).all()


def test_only_overlapping_attacks_partition_users():
    busy, idle = ({"type": "ssdf", "mode": mode} for mode in ("always_busy", "always_idle"))
    concurrent = run_attacks(busy | {"users": 1}, idle, {"type": "byzantine"}, rounds=500)
    assert concurrent.said[:, concurrent.malicious].all(axis=0).sum() == 1
    assert (~concurrent.said[:, concurrent.malicious]).all(axis=0).sum() == 2
    sequential = run_attacks(busy | {"stop_round": 100}, idle | {"start_round": 100}, rounds=200)
    assert (sequential.said[:, sequential.malicious] == (np.arange(200) < 100)[:, None]).all()


@pytest.mark.parametrize("knowledge", [(), ("broadcast",)])
@pytest.mark.parametrize("block_rounds", [None, 3])
def test_attack_combines_wait_transmit_and_report(block_rounds, knowledge):
    class Bursts(OutsideAttack):
        knows = knowledge

        def run(self, ctx):
            while True:
                yield ctx.wait(7)
                end = ctx.round + 4
                while ctx.round < end:
                    block = yield ctx.upcoming(until=end)
                    ctx.transmit(block.rounds % 2 == 0)
                    seen = yield ctx.sensed()
                    ctx.report(~seen.bits)

    trace = Trace(scenario(rounds=200, attacks=[Bursts(users=6, snr_db=40)]).run(block_rounds=block_rounds))
    rounds = np.arange(200)
    assert (trace.lied.any(axis=1) == (rounds % 11 >= 7)).all()
    assert (trace.transmitting == (rounds % 11 >= 7) & (rounds % 2 == 0)).all()
    assert (trace.said[trace.transmitting] == ~trace.malicious).all()


def test_reactive_attack_receives_decisions_per_arm():
    received = []

    class Listener(Attack):
        knows = ("broadcast",)

        def run(self, ctx):
            received.append(decisions := [])
            while True:
                ctx.report(~(yield ctx.sensed()).bits)
                decisions.append((yield ctx.broadcast()))

    result = scenario(rounds=300, attacks=[Listener()], references=["oracle"]).run()
    assert received == result.traces.decisions.values[0].T.tolist()
    assert figure(result, "global_error") > figure(result, "global_error", "oracle")


def raise_error(ctx):
    yield ctx.sensed()
    raise KeyError("oops")


def raise_in_child_process(ctx):
    yield ctx.wait(1)
    ctx.env.process(raise_error(ctx))


def loop_without_delay(ctx):
    while True:
        yield ctx.wait(0)


@pytest.mark.parametrize(
    ("generator_function", "message"),
    [
        (raise_error, "raised KeyError.*oops"),
        (raise_in_child_process, "raised KeyError"),
        (loop_without_delay, "loops without letting a round pass"),
        (lambda ctx: None, "never yields"),
        (lambda ctx: (yield 5), "Invalid yield"),
        (lambda ctx: (yield (yield ctx.sensed())), "Invalid yield"),
        (lambda ctx: (yield ctx.broadcast()), 'knows = \\("broadcast",\\)'),
        (lambda ctx: (yield ctx.sensed()).truth, 'knows = \\("truth",\\)'),
        (lambda ctx: (yield ctx.sensed()).overheard, 'knows = \\("reports",\\)'),
        (lambda ctx: ctx.report((yield ctx.sensed()).bits[:, 0]), r"shape \(20,\), but the shape must be \(20, 6\)"),
        (lambda ctx: ctx.report((yield ctx.sensed()).bits * 2), "other than 0 and 1"),
        (lambda ctx: ctx.report(energies=(yield ctx.sensed()).energies * np.nan), "NaN"),
        (lambda ctx: ctx.report((yield ctx.wait(1))), "in the wrong phase"),
        (lambda ctx: ctx.transmit((yield ctx.upcoming()).rounds > 0), "no stated SNR"),
    ],
)
def test_plugin_error_names_faulty_attack(generator_function, message):
    class Faulty(Attack, name="faulty"):
        def run(self, ctx):
            return generator_function(ctx)

    with pytest.raises(PluginError, match=f"attack 'faulty'.*{message}"):
        scenario(rounds=20, attacks=["faulty"]).run()
