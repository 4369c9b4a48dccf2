"""Where the experiments put their figures."""

from pathlib import Path

import matplotlib.pyplot as plt
from quick import IS_QUICK

FIGURES = Path(__file__).parents[1] / ("build" if IS_QUICK else "docs") / "figures"


def save(figure, name):
    FIGURES.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=90)
    plt.close(figure)
