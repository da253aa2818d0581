import logging

import candidate_data
from candidate_data.commands import STEPS, get_function_name, load_options_type
from candidate_data.commands.declaration import command
from candidate_data.dataset import Dataset
from candidate_data.errors import InputError
from candidate_data.pipeline.options import RunOptions
from candidate_data.pipeline.result import RunResult, Step

log = logging.getLogger(__name__)


@command(RunOptions)
def run(dataset: Dataset, options: RunOptions) -> RunResult:
    """Every step is called, and reuses what it can. An incomplete step ends the run."""
    pipeline, steps = options.pipeline, []
    if not pipeline.tables.keys() & set(STEPS):
        raise InputError(
            f"{pipeline.path} is absent or has no steps. Name a pipeline, or add tables such as "
            "[crawl], [dedup] and [train]."
        )
    for name in STEPS[STEPS.index("import") :]:  # The first two may need saved settings.
        for values in pipeline.list_steps(name):  # A bad value fails before the long steps.
            load_options_type(name).resolve(name, values | {"pipeline": pipeline})
    for name in STEPS:
        callbacks = {"confirm_removal": options.confirm_removal} if name == "import" else {}
        for values in pipeline.list_steps(name):
            log.info("Step: %s", name)
            flags = {} if values is pipeline.get_values(name) else values
            function = getattr(candidate_data, get_function_name(name))
            result = function(dataset, pipeline=pipeline, **flags, **callbacks)
            steps.append(Step(name, getattr(result, "up_to_date", False), result))
            if incomplete := getattr(result, "incomplete", None):
                return RunResult(steps, f"Stopped at {name}. {incomplete}")
    return RunResult(steps, None)
