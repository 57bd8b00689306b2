"""Figures as the bytes of PNG, PDF, SVG and EPS files."""

import io
import warnings
from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from crnsim.base.errors import InputError
from crnsim.reporting.charts import Chart
from crnsim.reporting.style import STYLE
from crnsim.storage.files import write_file

_FORMATS = ("pdf", "png", "svg", "eps")


def render_images(chart: Chart, dpi_by_form: Mapping[str, int]) -> tuple[float, dict[str, bytes]]:
    """Render `chart`. Return its width in inches, and its file content by format."""
    figure = chart.create_figure()
    # Compute the layout once, since otherwise each savefig call draws the figure an extra time to compute it.
    with rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        ConstrainedLayoutEngine().execute(figure)
    with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
    return figure.get_figwidth(), {
        file_format: _render_figure(figure, file_format, dpi) for file_format, dpi in dpi_by_form.items()
    }


def save_figure(figure: Figure, path: Path, if_exists: str = "replace") -> Path:
    """Write `figure` in the format that the suffix of `path` names."""
    if (file_format := path.suffix[1:].lower()) not in _FORMATS:
        raise InputError(f"{path} has no suffix that names an image format. Use one of: {', '.join(_FORMATS)}.")
    return write_file(path, _render_figure(figure, file_format, 300), if_exists=if_exists)


def _render_figure(figure: Figure, file_format: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    # matplotlib warns of each glyph that its font lacks.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(buffer, format=file_format, dpi=dpi)
    return buffer.getvalue()
