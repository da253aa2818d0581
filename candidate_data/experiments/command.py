import json
from importlib import import_module

from candidate_data import __version__
from candidate_data.commands.declaration import command
from candidate_data.csv_files.writing import to_csv
from candidate_data.dataset import Dataset
from candidate_data.dataset.files import write_atomically
from candidate_data.errors import InputError
from candidate_data.experiments.context import ExperimentContext, ExperimentOutput
from candidate_data.experiments.options import EXPERIMENTS, ExperimentOptions
from candidate_data.experiments.result import ExperimentResult


@command(ExperimentOptions)
def experiment(dataset: Dataset, options: ExperimentOptions) -> ExperimentResult:
    """Finished training runs are cached, so an interrupted experiment resumes."""
    name = options.name
    if name not in EXPERIMENTS:
        problem = f"There is no experiment {name!r}" if name else "Name an experiment"
        raise InputError(f"{problem}. They are: {', '.join(EXPERIMENTS)}.")
    module = import_module(f"{__package__}.{name.replace('-', '_')}")
    settings = module.Options.resolve("experiment", options.collect_settings())
    context = ExperimentContext(dataset, options.pipeline)
    output: ExperimentOutput = module.run_experiment(context, settings)

    files = {f"{title}.csv": to_csv(rows) for title, rows in output.tables.items()}
    files |= {f"{title}.svg": svg.encode() for title, svg in output.figures.items()}
    record = {"settings": settings.model_dump(mode="json"), "version": __version__}
    files["experiment.json"] = json.dumps(record, indent=1).encode()
    directory = settings.out or dataset.path / "experiments" / name
    for file, content in files.items():
        with write_atomically(directory / file) as temporary:
            temporary.write_bytes(content)
    summary = next(iter(output.tables.values())).to_dict("records")
    return ExperimentResult(name, directory, list(files), summary)
