"""Pages, figures and tables."""

import html.parser

import pandas as pd
import pytest

from crnsim import Result, detect, figures, report, sweep
from helpers import DATA, figure, scenario

SPECIAL_NAMES = ["<script>alert(1)</script>", "=1+1", "a_b$%", r"$\frac{$ & [x]", "_hidden", "../up"]


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_report_writes_figures_data_and_tables(tmp_path):
    page = Page(report(DATA / "result_v1.h5", tmp_path))
    result = Result.load(DATA / "result_v1.h5")
    names = {"global_error", "per_epoch", "accusations", "sensing_roc", "scores", "attacker_roc", "classification"}
    names |= {"trust", "training_accuracy", "training_pd", "training_pfa", "confusion_training", "confusion_test"}
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        f"{name}.{suffix}" for name in names for suffix in ("png", "pdf", "csv")
    }
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * len(names)
    plotted = pd.read_csv(tmp_path / "figures" / "global_error.csv").set_index("Arm").iloc[:, 0]
    assert plotted["none"] == pytest.approx(figure(result, "global_error"))
    assert f"none & {figure(result, 'global_pd'):.3f}"[:-1] in (tmp_path / "tables" / "fusion.tex").read_text()
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in figures(result)["per_epoch"].axes)
    assert "<table" in result._repr_html_()


def test_simulated_roc_matches_theory():
    simulated, theory = figures(scenario(replications=10).run())["sensing_roc"].axes[0].lines
    assert simulated.get_ydata() == pytest.approx(theory.get_ydata(), abs=4 * (0.25 / 50_000) ** 0.5)


def test_report_escapes_arm_and_scenario_names(tmp_path):
    detectors = [{"type": "reputation", "name": name} for name in SPECIAL_NAMES]
    result = scenario(name=SPECIAL_NAMES[0], rounds=100, detectors=detectors, training={"calibration_windows": 3}).run()
    assert result.save_in(tmp_path).name == "script_alert_1_script.h5"
    output_directory = report(result).parent
    page = Page(output_directory / "report.html")
    assert "script" not in page.tags
    assert "<script>" not in result._repr_html_()
    assert all(name in page.text for name in SPECIAL_NAMES)
    for path in (output_directory / "tables" / "summary.csv", output_directory / "figures" / "per_epoch.csv"):
        assert "'=1+1" in set(pd.read_csv(path).rename(columns=str.lower).arm)
    latex = (output_directory / "tables" / "fusion.tex").read_text()
    assert r"a\_b\$\% &" in latex
    assert r"\$\textbackslash{}frac\{\$ \& {[}x{]} &" in latex
    legend = [text.get_text().replace(r"\$", "$") for text in figures(result)["per_epoch"].legends[0].get_texts()]
    assert legend == ["No defence", *SPECIAL_NAMES]


def test_report_escapes_log_user_names(tmp_path):
    log = pd.DataFrame([[1, 1, 1, 0, 1, 1], [0, 0, 0, 1, 0, 0]] * 20, columns=SPECIAL_NAMES)
    page = Page(report(detect(log), tmp_path))
    assert "script" not in page.tags
    assert "'=1+1" in set(pd.read_csv(tmp_path / "tables" / "users.csv").user)


def test_two_key_sweep_produces_lines_and_heat_map(client):
    result = sweep(
        scenario(rounds=100, replications=2),
        {"network.snr_db": [-9, -6, -3], "sensing.samples": [50, 100]},
        scheduler=client,
    )
    plotted = figures(result)
    grid = result.dataset.value.sel(arm="none", metric="local_pd")
    first = plotted["local_pd"].axes[0]
    assert (first.get_xlabel(), len(first.collections)) == ("SNR (dB)", 2)
    assert first.get_ylim()[0] < grid.min() < grid.max() < first.get_ylim()[1]
    assert (first.lines[0].get_ydata() == grid.values[:, 0]).all()
    assert (plotted["local_pd_map"].axes[0].images[0].get_array() == grid.values.T).all()
