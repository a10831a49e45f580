"""Line plots for the `eval` commands."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from service.conversation.errors import InvalidRequest


def write_line_plot(
    path: Path, lines: Mapping[str, Sequence[tuple[float, float]]], *, title: str, x_label: str, y_label: str
) -> str:
    """Draw one line of (x, y) points for each name, and return a sentence that says where the plot is.

    The file's suffix chooses its format, such as .svg or .png.
    """
    try:
        from matplotlib.figure import Figure
    except ImportError:
        return "For a plot as well, install Longtalk with its `plots` extra."
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot([x for x, _ in points], [y for _, y in points], marker="o", label=name)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"Cannot write the plot to {path}: {error}") from None
    return f"The plot is in {path}."
