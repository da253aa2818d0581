from typing import Literal

from candidate_data.embeddings.options import EmbeddingOptions
from candidate_data.options import OptionalName, option
from candidate_data.settings import PipelineOptions


class AuditOptions(EmbeddingOptions, PipelineOptions):
    method: Literal["default", "confidence-certainty", "confident-learning"] = option(
        "default", "How labels are scored."
    )
    run: OptionalName = option(None, "Use this training run, not embeddings.", "NAME|latest")
    share: float | None = option(None, "Flag exactly this fraction of the rows.", gt=0, lt=1)
    max_error_rate: float | None = option(
        None, "Exit 1 if the estimated error rate is higher, such as 0.05.", ge=0, le=1
    )
