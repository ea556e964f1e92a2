"""The loss plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from fpmscope.rendering.plots import save_figure
from fpmscope.rlmn.fit import ValidationScore


def save_loss_plot(runs: Mapping[str, Sequence[ValidationScore]], path: Path) -> None:
    figure = Figure(figsize=(10, 4), dpi=110, layout="constrained")
    loss, gain = figure.subplots(1, 2, sharex=True)
    for index, (name, scores) in enumerate(runs.items()):
        for axes, key, style, label in (
            (loss, "training_loss", ":", "training"),
            (loss, "validation_loss", "-", "held out"),
            (gain, "amplitude_gain_db", "-", "amplitude"),
            (gain, "phase_gain_db", "--", "phase detail"),
        ):
            points = [score.step for score in scores], [getattr(score, key) for score in scores]
            axes.plot(*points, f"C{index}{style}", label=f"{name}, {label}")
    loss.set(ylabel="Squared error relative to the solver's", title="Loss")
    gain.set(ylabel="dB", title="Gain over the solver, on held-out pairs")
    for axes in (loss, gain):
        axes.set_xlabel("Step")
        axes.grid(alpha=0.3)
        axes.legend()
    save_figure(figure, path)
