"""The arena over networks: their sources, omissions, harm, regret and the report."""

import numpy as np
import pandas as pd
import pytest

from crnsim import InputError, Result, Scenario, arena, figures, plot, report
from crnsim.results.answer import build_answer
from crnsim.results.kinds import ArenaResult
from crnsim.studies.entrants import select_attacks
from crnsim.studies.network_sources import build_networks
from crnsim.studies.networks import NAMED_NETWORKS, sample_imperfect_network

pytestmark = pytest.mark.filterwarnings("ignore:The oracle errs more")

BASE = Scenario(rounds=200, replications=6)
HARD_NETWORK = {"network.snr_db": -22}


def make_log(round_count=400, user_count=10):
    rng = np.random.default_rng(0)
    truth = rng.random(round_count) < 0.5
    bits = rng.random((round_count, user_count)) < np.where(truth[:, None], 0.8, 0.1)
    return pd.DataFrame(bits.astype(int)).add_prefix("rx").assign(truth=truth.astype(int))


def run_errors(scenario):
    summary = scenario.run().summary()
    return summary[summary.metric == "global_error"].set_index("arm").value


@pytest.fixture(scope="module")
def result(client):
    networks = {"ideal": "ideal", "soft": "ideal_soft", "hard": HARD_NETWORK, "<roof>": make_log()}
    return arena(BASE, detectors=["or", "equal_gain"], attacks=["flip", "pue"], networks=networks, scheduler=client)


def test_random_family_is_reproducible_valid_and_varied():
    networks = [Scenario().replace(sample_imperfect_network(seed)) for seed in range(200)]
    assert sample_imperfect_network(7) == sample_imperfect_network(7) != sample_imperfect_network(8)
    assert all(abs(network.malicious_users - 0.3 * network.users) <= 0.5 for network in networks)
    soft_fraction = np.mean([network.sensing.reports == "soft" for network in networks])
    assert soft_fraction == pytest.approx(0.35, abs=4 * np.sqrt(0.35 * 0.65 / 200))


def test_sources_expand_to_unique_names_and_inherit_study_keys(tmp_path):
    make_log().to_csv(tmp_path / "roof.csv", index=False)
    (tmp_path / "roof.yaml").write_text("{replications: 3, network: {users: 9}, attacks: [ssdf], defences: [or]}")
    base = BASE.replace({"channel.fading": "rician"})
    sources = ["named", "random:2", "random:2@1", tmp_path / "roof.csv", str(tmp_path / "roof.yaml"), HARD_NETWORK]
    networks = build_networks(sources, base)
    random_names = ["random_0", "random_1", "random_2"]
    assert list(networks) == [*NAMED_NETWORKS, *random_names, "roof", "roof+", "network.snr_db=-22"]
    assert networks["slow_fading"].channel.fading.type_name == "rician"
    assert networks["random_2"] == Scenario(rounds=200, replications=6).replace(sample_imperfect_network(2)).derive({})
    log = networks["roof"]
    assert (log.total_rounds, log.replications, log.malicious_users) == (400, 6, 3)
    stored = networks["roof+"]
    assert (stored.rounds, stored.replications, stored.users, stored.attacks, stored.arms) == (200, 3, 9, (), ())
    assert stored.channel.fading.type_name == "rayleigh"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"networks": ["slow_fadin"]}, "Did you mean 'slow_fading'"),
        ({"networks": ["random:0"]}, "from 1 to 2,000"),
        ({"networks": ["random:999999999999"]}, "from 1 to 2,000"),
        ({"networks": []}, "from 1 to 2,000"),
        ({"networks": {"sensing.pfa": 0.05}}, "in a list"),
        ({"networks": [{"sensing.pfa": 5}]}, "network 'sensing.pfa=5' cannot be used"),
        ({"networks": [{"attacks": ["ssdf"]}]}, "share the arena's attacks"),
        ({"networks": [make_log().drop(columns="truth")]}, "no truth column"),
        ({"networks": ["ideal"], "detectors": ["equal_gain"]}, "'equal_gain' can run in none"),
        ({"networks": [make_log()], "detectors": ["or"], "attacks": ["pue"]}, "'pue' can run in none"),
    ],
)
def test_invalid_network_or_entrant_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        arena(BASE, **arguments)


def test_default_attacks_fit_each_network():
    networks = build_networks({"short": "ideal", "soft": {"sensing.reports": "soft", "rounds": 2_000}}, BASE)
    attacks, omissions = select_attacks(BASE, (), networks)
    assert {name: entry[0].start_round for name, entry in attacks["sleepers"].items()} == {"short": 100, "soft": 1_000}
    assert {(omission.name, omission.network) for omission in omissions} == {
        ("energy_inflation", "short"),
        ("white_box_soft", "short"),
        ("subset_search", "short"),
        ("subset_search", "soft"),
    }
    assert list(select_attacks(BASE, ["subset_search"], networks)[0]["subset_search"]) == ["short", "soft"]


def test_harm_and_regret_match_separate_runs(result):
    harms = {}
    regrets = {}
    for name, changes in {"ideal": {}, "hard": HARD_NETWORK}.items():
        scenario = BASE.replace(changes | {"defences": ["or"], "references": ["oracle", "genie"]})
        errors = run_errors(scenario)
        harms[name] = errors["or"] - errors["none"]
        errors = run_errors(scenario.replace({"attacks": [{"type": "ssdf", "mode": "flip", "probability": 0.8}]}))
        regrets[name] = errors["or"] - min(errors["oracle"], errors["genie"])
    stored_harms = result.harms.query("arm == 'or'").set_index("network")
    assert stored_harms.harm[list(harms)].to_dict() == pytest.approx(harms)
    assert stored_harms.harm.between(stored_harms.low, stored_harms.high).all()
    stored_regrets = result.cases.query("arm == 'or' and attack == 'flip'").set_index("network").regret
    assert stored_regrets[list(regrets)].to_dict() == pytest.approx(regrets)
    row = result.ranking().loc["or"]
    assert (row.harm, row.harm_network) == (stored_harms.harm.max(), stored_harms.harm.idxmax())


def test_ranking_is_by_regret_and_puts_incomplete_arm_last(result):
    ranking = result.ranking()
    assert ranking.index[-1] == "equal_gain"
    assert ranking.regret["equal_gain"] < ranking.regret["or"]
    assert ranking.regret[:-1].is_monotonic_increasing
    assert ranking.regret.between(ranking.low, ranking.high).all()
    # Every arm errs most in the hard network, which therefore cannot separate them.
    assert ranking.worst["genie"] > 0.2
    assert ranking.regret["genie"] < 0.05


def test_incompatible_entrants_are_omitted_and_listed(result):
    omitted = result.omissions.groupby("name").network.agg(set).to_dict()
    assert omitted == {"equal_gain": {"ideal", "hard", "<roof>"}, "pue": {"<roof>"}}
    errors = result.dataset.value.sel(metric="global_error", arm="equal_gain", attack="flip")
    assert errors.notnull().values.tolist() == [False, True, False, False]
    assert not result.failures


def test_stored_arena_reports_ranking_bound_and_omissions(result, tmp_path):
    stored = Result.load(result.save(tmp_path / "arena.h5"))
    pd.testing.assert_frame_equal(stored.ranking(), result.ranking())
    page = report(stored, tmp_path / "report").read_text()
    for text in ("Worst regret", "Symmetrisation bound", "correlated states, soft reports", "Left out", "&lt;roof&gt;"):
        assert text in page
    assert len(pd.read_csv(tmp_path / "report/tables/cases.csv")) == len(result.cases)
    assert Scenario(**stored.scenario).rounds == 200
    assert plot(stored, x="network", where={"attack": "flip"}).axes


def test_arena_without_networks_keeps_dimensions_and_gains_harm(client):
    single = arena(BASE, detectors=["or"], attacks=["flip"], scheduler=client)
    assert list(single.summary()) == ["attack", "arm", "metric", "value", "low", "high"]
    assert single.dataset.value.dims == ("attack", "arm", "metric")
    assert list(single.dataset.attack) == ["flip"]
    errors = run_errors(BASE.replace({"defences": ["or"]}))
    assert single.ranking().harm["or"] == pytest.approx(errors["or"] - errors["none"])
    assert build_answer(single).table.header[-1] == "Harm"

    about = {key: value for key, value in single.about.items() if key != "omissions"}
    groups = {name: group for name, group in single.groups.items() if name not in ("harms", "networks")}
    released = ArenaResult(about, groups)
    assert "harm" not in released.ranking()
    assert "Harm" not in build_answer(released).table.header
    assert list(figures(released)) == ["arena"]


def test_arena_command_takes_names_and_changes(command, client, tmp_path):
    arguments = ["--set", "rounds=100", "--set", "replications=2", "--defence", "or", "--attack", "flip", "--no-page"]
    networks = ["--network", "random_3", "--network", "{sensing.pfa: 0.05}"]
    command("arena", *arguments, *networks, "--scheduler", client.scheduler.address, "--out", tmp_path / "out")
    assert list(Result.load(tmp_path / "out").networks.network) == ["random_3", "sensing.pfa=0.05"]
