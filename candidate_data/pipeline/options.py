from candidate_data.ingest.options import RemovalConsentOptions
from candidate_data.options import Converted, StrPath, argument
from candidate_data.settings import DEFAULT_PIPELINE, Pipeline, PipelineOptions


class RunOptions(RemovalConsentOptions, PipelineOptions):
    pipeline: Converted[StrPath | None, Pipeline] = argument(
        f"A TOML file, or a shipped pipeline such as cifar10. Default: ./{DEFAULT_PIPELINE}.",
        "FILE|NAME",
        "--pipeline",
        default=None,
        kw_only=False,
        is_in_pipeline=False,
    )
