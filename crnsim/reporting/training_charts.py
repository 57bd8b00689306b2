"""The charts of training: the GRU-SVM paper's Figs. 6-12, and the confusion of any number of classes."""

from collections.abc import Iterator

import pandas as pd

from crnsim.base.attack_types import ATTACK_TYPES
from crnsim.reporting.charts import Bars, Chart, HeatMap, Lines, build_long_table
from crnsim.results.record import Record

_CURVES = {
    "accuracy": ("Accuracy", "Figs. 7 and 8"),
    "pd": ("Detection probability", "Fig. 9"),
    "pfa": ("False-alarm probability", "Fig. 10"),
}


def iter_training_charts(record: Record) -> Iterator[Chart]:
    """Yield the classification metrics, learning curves and confusion matrices of the trained detectors."""
    training = record.columns("training")
    table = record.classification().query("part != 'validation'")
    data = table.melt(["arm", "part"], var_name="Metric", value_name="Value").rename(columns=str.capitalize)
    caption = "Each learned detector's own verdicts, before calibration, as in the GRU-SVM paper's Fig. 6."
    yield Bars("classification", "Classification metrics", caption, data, "Metric", "Value", "Arm", "Part")

    axes = {"Detector": training["learner"], "Training epoch": training["training_epoch"], "Data": training["split"]}
    for name, (y, figures) in _CURVES.items():
        data = build_long_table(y, training[name], axes).dropna()
        caption = f"As in the paper's {figures}. Validation data stands in for its test set, which training never sees."
        yield Lines(f"training_{name}", f"{y} during training", caption, data, "Training epoch", y, "Detector", "Data")

    for part, figure in (("training", 11), ("test", 12)):
        frames = []
        confusions = training["confusion"][:, list(training["part"]).index(part)]
        for learner, classes, confusion in zip(training["learner"], training["classes"], confusions, strict=True):
            names = record.about.get("classes") or (("honest", "malicious") if classes == 2 else ATTACK_TYPES)
            cells = {"Detector": [learner], "Truth": names, "Verdict": names}
            frames.append(build_long_table("Count", confusion[:classes, :classes], cells))
        is_binary = training["classes"].max() == 2
        options = {
            "value": "Count",
            "independent_scales": True,
            "columns": 3 if is_binary else 2,
            "height": 1.7 if is_binary else 2.6,
        }
        caption = f"Counts on the {part} data, as in the paper's Fig. {figure}."
        yield HeatMap(
            f"confusion_{part}",
            f"Confusion on {part} data",
            caption,
            pd.concat(frames),
            "Verdict",
            "Truth",
            panel="Detector",
            options=options,
        )
