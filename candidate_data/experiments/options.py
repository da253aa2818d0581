import tomllib
from typing import TYPE_CHECKING, Any

from candidate_data.errors import InputError
from candidate_data.options import REQUIRED, OptionalPath, SeedOptions, Strings, argument, option
from candidate_data.settings import PipelineOptions

EXPERIMENTS = (
    "clean-against-candidate",
    "learning-curves",
    "replacement",
    "real-against-flipped",
    "semantic-overlap",
    "random-features",
    "flipped-labels",
    "informative-samples",
)


class CommonExperimentOptions(SeedOptions):
    """The base of `Options` in each experiment's module, which also has `run_experiment`."""

    name: str = option(REQUIRED, "The experiment.")
    out: OptionalPath = option(None, "Default: experiments/NAME in the dataset.", "DIR")


class ExperimentOptions(PipelineOptions, extra="allow"):
    """Any other keyword is an option of the named experiment, which validates it."""

    name: str | None = argument(f"{', '.join(EXPERIMENTS)}.", "NAME", default=None, kw_only=False)
    assignments: Strings = option(
        (), "An option of the experiment.", "KEY=VALUE", "--set", is_in_pipeline=False
    )

    if TYPE_CHECKING:

        def __init__(self, name: str | None = None, **settings: Any) -> None: ...

    def collect_settings(self) -> dict[str, Any]:
        """The experiment's own options; `--set` overrides the pipeline file."""
        assigned: dict[str, Any] = {}
        for key, value in map(_parse_assignment, self.assignments):
            if assigned.setdefault(key, value) != value:
                raise InputError(f"--set gives {key} twice: {assigned[key]!r} and {value!r}.")
        if reserved := assigned.keys() & {"dataset", "name", "pipeline"}:
            raise InputError(f"--set cannot give the {reserved.pop()}. See `experiment --help`.")
        return {**(self.model_extra or {}), **assigned, "name": self.name}


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as epochs=10, not {assignment!r}.")
    key = key.lower().replace("-", "_")
    if not value.startswith("["):
        return key, value
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, [item.strip() for item in value.strip("[]").split(",")]
