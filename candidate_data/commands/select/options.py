from typing import Literal

from candidate_data.embeddings.options import EmbeddingOptions
from candidate_data.options import REQUIRED, option
from candidate_data.settings import PipelineOptions


class SelectOptions(EmbeddingOptions, PipelineOptions):
    budget: int = option(REQUIRED, "The number of rows to pick.", gt=0)
    strategy: Literal["default", "core-set", "certainty", "uncertainty", "random"] = option(
        "default", "How rows are picked."
    )
    pool: Literal["auto", "unlabelled", "unverified"] = option(
        "auto", "The rows to pick from; auto is unlabelled if there are any."
    )
