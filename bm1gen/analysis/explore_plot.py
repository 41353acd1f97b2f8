"""Scatter plots of a design space."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from bm1gen.analysis.explore import Point, find_best_point, find_pareto_front


def plot_design_space(points: Sequence[Point], accuracy_goal: float) -> Figure:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    area_time, cost_error = figure.subplots(1, 2)
    front, best = find_pareto_front(points), find_best_point(points)
    unit = "µs" if points[0].fmax_mhz else "cycles"
    for axes, x, y in ((area_time, "size", "time"), (cost_error, "cost", "mean_tv")):
        for index, engine in enumerate(dict.fromkeys(point.options.engine for point in points)):
            engine_points = [point for point in points if point.options.engine == engine]
            face_colors = [f"C{index}" if point in front else "none" for point in engine_points]
            xs, ys = [getattr(point, x) for point in engine_points], [getattr(point, y) for point in engine_points]
            axes.scatter(xs, ys, facecolors=face_colors, edgecolors=f"C{index}", label=engine)
        if best is not None:
            position = getattr(best, x), getattr(best, y)
            axes.scatter(*position, s=200, marker="s", c="none", edgecolors="black", label="best")
    area_time.set(xscale="log", yscale="log", xlabel="size", ylabel=f"mean time for an answer, {unit}")
    cost_error.set(xscale="log", xlabel=f"cost, size × {unit}", ylabel="mean TV", ylim=(0, None))
    cost_error.axhline(accuracy_goal, color="grey", linestyle=":", label="goal")
    handles, labels = cost_error.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=6, title="filled: on the Pareto front")
    return figure
