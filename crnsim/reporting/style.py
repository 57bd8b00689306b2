"""The matplotlib style of every figure, sized for a journal's column."""

from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

COLUMN_INCHES = 3.5
PAGE_INCHES = 7.16
# STIX comes with matplotlib and matches Times. Type 42 embeds it as TrueType, since publishers refuse Type 3.
STYLE: Any = {
    "font.family": ["STIXGeneral", "DejaVu Serif"],
    "mathtext.fontset": "stix",
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 9),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 8),
    **dict.fromkeys(("pdf.fonttype", "ps.fonttype"), 42),
    "axes.titley": 1,  # Otherwise each drawing measures the ticks again, to place the title.
    "axes.linewidth": 0.6,
    "hatch.linewidth": 0.5,
    "grid.linewidth": 0.4,
    "text.usetex": False,
}


class PaperFigure(Figure):
    """A figure that keeps its style whenever it is drawn or saved, with no change to the caller's rcParams."""

    def draw(self, renderer: Any) -> None:
        with rc_context(STYLE):
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(STYLE):
            super().savefig(*arguments, **options)
