"""Every distinct value gets its own curve, bar or panel, and an arm's decision delay is shown."""

import pytest

from crnsim import Scenario, figures, plot, sweep
from crnsim.reporting.charts import format_numbers
from crnsim.reporting.gallery import build_charts

SCENARIO = Scenario(rounds=100, replications=2, attacks=["ssdf"], references=[])
SEEDS = [20250101, 20250102]


def get_legend_texts(figure):
    return [" ".join(text.get_text().split()) for text in figure.legends[0].texts]


@pytest.fixture(scope="module")
def seed_sweep(client):
    return sweep(SCENARIO, {"attacks.0.probability": [0.2, 0.8], "seed": SEEDS}, scheduler=client)


@pytest.mark.parametrize(
    ("labels", "expected_texts"),
    [
        ({}, ["Seed = 20250101", "Seed = 20250102"]),
        (dict.fromkeys(map(str, SEEDS), "x"), ["x (20250101)", "x (20250102)"]),
    ],
)
def test_curves_and_panels_are_grouped_by_value(seed_sweep, labels, expected_texts):
    figure = plot(seed_sweep, labels=labels, where={"arm": "none"})
    errors = seed_sweep.dataset.value.sel(arm="none", metric="global_error")
    assert get_legend_texts(figure) == expected_texts
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == errors.values.T.tolist()
    assert [axes.get_title() for axes in plot(seed_sweep, panels="seed", labels=labels).axes] == expected_texts


def test_heat_map_ticks_distinguish_large_integers(seed_sweep):
    (chart,) = (chart for chart in build_charts(seed_sweep) if chart.name == "global_error_map")
    assert [tick.get_text() for tick in chart.create_figure().axes[0].get_yticklabels()] == list(map(str, SEEDS))


@pytest.mark.parametrize(
    ("values", "expected_texts"),
    [
        ([0.1 + 0.2, 1.0], ["0.3", "1"]),
        ([0.9999991, 0.9999992], ["0.9999991", "0.9999992"]),
        ([2**62, 2**62 + 1], [str(2**62), str(2**62 + 1)]),
        ([True, False], ["True", "False"]),
    ],
)
def test_format_numbers_keeps_values_distinct(values, expected_texts):
    assert format_numbers(values) == expected_texts


def test_zipped_key_separates_curves_where_x_repeats(client):
    zipped = {"attacks.0.probability": [0.2, 0.8, 0.2, 0.8], "seed": [1, 1, 2, 2]}
    result = sweep(SCENARIO, zip=zipped, scheduler=client)
    (chart,) = (chart for chart in build_charts(result) if chart.name == "global_error")
    for figure in (plot(result, where={"arm": "none"}), chart.create_figure()):
        assert [line.get_xdata().tolist() for line in figure.axes[0].lines] == [[0.2, 0.8]] * 2


def test_waterfall_has_a_panel_for_each_of_five_policies():
    policies = ["random", "stay_until_busy", "myopic", "ucb", "omniscient"]
    result = Scenario(rounds=40, replications=2, bands=3, access=policies).run()
    (chart,) = (chart for chart in build_charts(result) if chart.name == "waterfall")
    assert chart.data.Policy.unique().tolist() == policies
    assert len(chart.create_figure().axes) == 5


def test_roc_marks_only_the_arm_that_decides_late():
    result = SCENARIO.replace({"rounds": 300, "defences": ["message_passing", "wsprt"]}).run()
    for figure in (figures(result)["system_roc"], plot(result, x="global_pfa", y="global_pd")):
        assert [text for text in get_legend_texts(figure) if "late" in text] == ["Message passing (26 rounds late)"]
