"""Figure 8 and equation 1: gradient descent on random convolutional features."""

import numpy as np
import pandas as pd

from candidate_data.commands.report.charts import draw_line_chart
from candidate_data.dataset.rows import Rows
from candidate_data.experiments import image_sets
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.methods import random_features
from candidate_data.methods.random_features import IMAGE_SIZE, GradientDescentPath
from candidate_data.options import option
from candidate_data.progress import track_progress

POINTS_PER_DECADE = 8


class Options(image_sets.SetOptions):
    clean_per_class: int = option(500, "Clean training images for each class.", ge=1)
    candidate_per_class: int = option(1500, "Candidate training images for each class.", ge=1)
    filters: int = option(4000, "Random filters, of 18 features each.", ge=1)
    iterations: int = option(10**8, "Steps of gradient descent.", ge=1, le=10**12)


def run_experiment(context: ExperimentContext, options: Options) -> ExperimentOutput:
    sets = image_sets.load_image_sets(context, options)
    training_sets = {
        "clean": image_sets.take_per_class(sets.clean, options.clean_per_class),
        "candidate": image_sets.take_per_class(sets.candidates, options.candidate_per_class),
    }
    records, curves, spectra, figures = [], {}, {}, {}
    for data, rows in training_sets.items():
        curves[data], spectra[data] = _run_gradient_descent(rows, sets, options)
        curve = curves[data][["train", "test"]]
        best_step = curve["test"].idxmax()
        record = {"data": data, "rows": len(rows), "best_iteration": best_step}
        for prefix, values in (("best", curve.loc[best_step]), ("final", curve.iloc[-1])):
            record |= {f"{prefix}_{split}_accuracy": values[split] for split in ("test", "train")}
        records.append(record)
        figures[f"figure8-{data}"] = draw_line_chart(curve, "accuracy", title=data, log_axes="x")
    singular = pd.DataFrame(spectra).rename_axis("rank")
    errors = pd.DataFrame({data: curve["residual_share"] for data, curve in curves.items()})
    figures["figure8-singular-values"] = draw_line_chart(singular, "singular value", log_axes="xy")
    figures["equation1"] = draw_line_chart(errors, "share of the squared error left", log_axes="x")
    tables = {
        "figure8": pd.DataFrame(records),
        "curves": pd.concat(curves, names=["data"]).reset_index(),
        "singular_values": singular.reset_index(),
    }
    return ExperimentOutput(tables, figures)


def _run_gradient_descent(
    rows: Rows, sets: image_sets.ImageSets, options: Options
) -> tuple[pd.DataFrame, pd.Series]:
    """Accuracies and equation 1's residual by iteration, and the singular values by rank."""
    parts, rng = (rows, sets.test), np.random.default_rng(options.seed)
    train, test = (part.snapshot.load_pixels(part.frame, IMAGE_SIZE)[:] for part in parts)
    labels, test_labels = (part.get_label_indices(sets.classes) for part in parts)
    filters = random_features.draw_filters(train, options.filters, rng)
    with track_progress("Random features", options.filters) as bar:
        gram, test_gram = random_features.compute_gram_matrices(train, test, filters, bar.advance)
    path = GradientDescentPath.from_gram_matrix(gram, np.eye(len(sets.classes))[labels])
    point_count = 1 + round(POINTS_PER_DECADE * np.log10(options.iterations))
    records = [
        {
            "iteration": step,
            "train": np.mean(path.compute_train_scores(step).argmax(1) == labels),
            "test": np.mean(path.compute_test_scores(test_gram, step).argmax(1) == test_labels),
            "residual": path.compute_residual(step),
            "residual_share": path.compute_residual(step) / len(labels),
        }
        for step in np.unique(np.geomspace(1, options.iterations, point_count).round().astype(int))
    ]
    ranks = np.arange(1, len(labels) + 1)
    return pd.DataFrame(records).set_index("iteration"), pd.Series(path.singular_values, ranks)
