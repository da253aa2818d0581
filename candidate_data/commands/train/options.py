from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationInfo, model_validator

from candidate_data.ingest.options import ClassNameOptions
from candidate_data.methods.fitting.config import StopRule
from candidate_data.models.options import TrainingOptions
from candidate_data.options import Converted, StrPath, option, to_strings
from candidate_data.settings import PipelineOptions


def _require_single_source(value: Any, info: ValidationInfo) -> str | None:
    sources = to_strings(value)
    listed = ", ".join(sources)
    if len(sources) > 1 and info.field_name == "test":
        raise ValueError(
            f"`train` scores one test set, and --test names {len(sources)}: {listed}. "
            "Check them all with `dedup --test A --test B`, then give one to `train`"
        )
    if len(sources) > 1:
        raise ValueError(f"--{info.field_name} takes one SOURCE, not {listed}")
    return next(iter(sources), None)


# Its flag is repeatable, so that a second value is refused instead of replacing the first.
SingleSource = Annotated[
    Converted[StrPath | None, str | None], BeforeValidator(_require_single_source)
]


class TrainOptions(TrainingOptions, ClassNameOptions, PipelineOptions):
    test: SingleSource = option(
        None, "Scored at the end. Default: the last `dedup --test`.", "SOURCE", is_repeatable=True
    )
    clean: SingleSource = option(
        None, "Rows with true labels, which decide when to stop.", "SOURCE", is_repeatable=True
    )

    @model_validator(mode="after")
    def _check_stop_rule(self) -> Self:
        if self.clean is not None and not self.stop_rule.startswith("clean"):
            raise ValueError("--clean goes with --stop clean-holdout or clean-subset")
        return self

    @property
    def stop_rule(self) -> StopRule:
        return self.stop or ("holdout" if self.clean is None else "clean-holdout")
