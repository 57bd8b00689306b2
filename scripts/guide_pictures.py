"""Redraw the manual's pictures by running the guide's own samples: python scripts/guide_pictures.py"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import crnsim

DOCS = Path(__file__).resolve().parents[1] / "docs"


def run_guide_samples():
    """Run the code samples of docs/index.md, and return the global variables that the Python ones define."""
    namespace = {}
    for language, sample in re.findall(r"```(\w+)\n(.*?)```", (DOCS / "index.md").read_text(), re.DOTALL):
        if file := re.match(r"# (\w+\.\w+)\n", sample):
            Path(file[1]).write_text(sample)
        elif language == "python":
            exec(sample, namespace)
        else:
            for line in sample.splitlines():
                if line.startswith("cd "):
                    os.chdir(line[3:])
                else:
                    subprocess.run([sys.executable, "-m", *shlex.split(line, comments=True)], check=True)
    return namespace


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        access = crnsim.figures(run_guide_samples()["result"])
        pictures = {
            "defence": crnsim.figures("results/mine.h5")["global_error"],
            "figure": crnsim.plot("results/flipping-sweep", y="global_error", labels={"none": "No defence"}),
            "log": crnsim.figures(crnsim.detect("log.csv"))["users"],
            "agent": access["access"],
            "waterfall": access["waterfall"],
        }
        for name, figure in pictures.items():
            figure.savefig(DOCS / "guide" / f"{name}.png", dpi=130)
