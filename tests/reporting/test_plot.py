"""Figures of the caller's choosing, their style, and the gallery against theory."""

import functools
import io
import shutil
import subprocess

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

from crnsim import CrnsimWarning, InputError, Result, Scenario, figures, plot, report, sweep
from helpers import DATA, ROOT, crnsim_process, unfaded_pd

GRID = {"network.snr_db": [-12, -9, -6], "network.malicious_users": [2, 6]}


@pytest.fixture(scope="module")
def grid():
    kwargs = {"attacks": ["ssdf"], "fusion": "majority", "references": ["oracle", "theory"]}
    return sweep(Scenario(rounds=600, replications=3, **kwargs), GRID, workers=1)


def get_legend_texts(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_plot_draws_theory_as_line_and_simulation_as_markers(grid):
    figure = plot(grid, curves="network.malicious_users", where={"arm": ["none", "theory"]})
    (axes,) = figure.axes
    errors = grid.dataset.value.sel(metric="global_error")
    assert (axes.get_xlabel(), get_legend_texts(figure)) == ("SNR (dB)", ["Malicious users = 2", "Malicious users = 6"])
    for line, arm in zip(axes.lines[2:], ("theory", "none"), strict=True):
        assert line.get_ydata().tolist() == errors.sel(arm=arm).values[:, 1].tolist()
        assert (line.get_linestyle() == "None") == (arm == "none")


def test_plot_applies_panels_labels_order_and_axes(grid):
    kwargs = {"labels": {"oracle": "told $who$", "global_error": "Pe"}, "order": ["oracle"], "log": "y"}
    figure = plot(grid, panels="network.malicious_users", **kwargs)
    assert get_legend_texts(figure) == [r"told \$who\$", "No defence"]
    assert [(axes.get_ylabel(), axes.get_yscale()) for axes in figure.axes] == [("Pe", "log")] * 2
    user_axes = Figure().subplots()
    assert (
        plot(grid, x="global_pfa", y="global_pd", where={"network.malicious_users": 2}, ax=user_axes)
        is user_axes.figure
    )
    assert user_axes.get_xlabel() == "False-alarm probability, Qf"


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"y": "global_eror"}, "global_error"),
        ({"where": {"arm": "genie"}}, "only: none"),
        ({"log": "z"}, "log"),
        ({"order": ["orakle"]}, "oracle"),
        ({"x": "arm", "log": "x"}, "names and not numbers"),
    ],
)
def test_plot_refuses_invalid_options(grid, kwargs, message):
    with pytest.raises(InputError, match=message):
        plot(grid, **kwargs)


def test_every_figure_fits_a_column_in_an_embedded_serif_font(grid):
    before = dict(mpl.rcParams)
    run = Scenario(rounds=200, attacks=["ssdf"], detectors=["reputation"]).run()
    figures_by_name = figures(run)
    assert {"system_roc", "trust", "error_against_time", "error_against_reports"} <= set(figures_by_name)
    for figure in (*figures_by_name.values(), figures(grid)["global_error"], plot(Result.load(DATA / "sweep_v1.h5"))):
        figure.savefig(pdf := io.BytesIO(), format="pdf")
        texts = [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]
        assert (figure.get_figwidth(), figure.get_suptitle()) == (3.5, "")
        assert all(text.get_fontsize() >= 8 and "_" not in text.get_text() for text in texts)
        assert b"STIXGeneral" in pdf.getvalue()
        assert b"Type3" not in pdf.getvalue()
    assert mpl.rcParams["font.family"] == before["font.family"]


def test_plot_command_writes_figure(grid, tmp_path):
    path = grid.save(tmp_path / "grid.h5")
    options = ["--y", "global_pd", "--where", "arm=none", "--curves", "network.malicious_users", "--out", "pd.svg"]
    assert crnsim_process("plot", path, *options, cwd=tmp_path).returncode == 0
    assert "Malicious users = 6" in (tmp_path / "pd.svg").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no TeX")
def test_latex_tables_compile_and_fit_page(grid, tmp_path):
    report(grid, tmp_path)
    assert r"\textbf" not in (tmp_path / "tables" / "answer.tex").read_text()
    run = Scenario(name="50% & $x_1$", rounds=200, attacks=["ssdf"], detectors=["reputation"]).run()
    report(run, tmp_path / "run")
    assert r"\textbf" in (tmp_path / "run" / "tables" / "answer.tex").read_text()
    tables = "".join(path.read_text() + r"\clearpage" for path in tmp_path.rglob("*.tex"))
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}")
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0
    assert b"Overfull" not in process.stdout
    assert b"too large" not in process.stdout


@pytest.fixture(scope="module")
def gallery(client):
    """Run a paper's sweep with 10 replications, which give each point at least 8,000 rounds."""

    @functools.cache
    def run_sweep(name):
        paper = Scenario.load(ROOT / "scenarios" / "papers" / f"{name}.yaml")
        return sweep(paper.replace({"replications": 10}), scheduler=client)

    return run_sweep


@pytest.mark.parametrize("name", ["ghasemi_sousa", "zhang_mallik_letaief", "liang", "snr_wall", "rawat", "wsprt"])
def test_each_gallery_curve_follows_its_closed_form(name, gallery):
    result = gallery(name)
    values = result.dataset.value.sel(metric=result.about["plot"]["y"])
    simulated, exact = (values.sel(arm=arm).values for arm in ("none", "theory"))
    assert np.abs(simulated - exact).max() < 4.5 * (0.25 / 8_000) ** 0.5
    assert plot(result).axes[0].lines


def test_gallery_closed_forms_match_reference_values(gallery):
    def get_theory_values(name, metric):
        return gallery(name).dataset.value.sel(arm="theory", metric=metric)

    pfa = stats.chi2.sf(28, 20)
    pd = unfaded_pd(0, 10, pfa)
    voting = get_theory_values("zhang_mallik_letaief", "total_error").sel({"sensing.threshold": 28, "fusion.k": 5})
    assert voting == pytest.approx(stats.binom.sf(4, 10, pfa) + stats.binom.cdf(4, 10, pd))
    assert get_theory_values("liang", "throughput").max() == pytest.approx(0.96965, abs=1e-4)
    wall = get_theory_values("snr_wall", "global_pd").sel({"network.snr_db": -3.4, "sensing.samples": [1_000, 100_000]})
    assert wall.values == pytest.approx([0.0703, 0.00074], rel=0.01)
    assert get_theory_values("rawat", "global_error").sel(
        {"network.malicious_users": [10, 11]}
    ).mean() == pytest.approx(0.5)
    misses = get_theory_values("ghasemi_sousa", "global_miss").values
    assert misses[:, 3] == pytest.approx(misses[:, 0] ** 10)
    errors = gallery("abrardo").dataset.value.sel(metric="global_error", arm=["none", "optimum_fusion"]).values
    assert errors[-1] == pytest.approx([0.277, 0.053], abs=0.005)


def test_invalid_scenario_plot_keeps_other_figures():
    with pytest.warns(CrnsimWarning, match="plot is left out: log is x"):
        assert "global_error" in figures(Scenario(rounds=100, plot={"log": "x"}).run())
