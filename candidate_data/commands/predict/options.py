from candidate_data.ingest.options import ClassNameOptions
from candidate_data.models.options import ModelSpec
from candidate_data.options import (
    REQUIRED,
    DeviceOptions,
    Name,
    OptionalName,
    OptionalPath,
    argument,
    option,
)
from candidate_data.settings import PipelineOptions


class PredictOptions(ClassNameOptions, DeviceOptions, PipelineOptions):
    source: Name = argument("The data to label.", "SOURCE", default=REQUIRED, kw_only=False)
    run: OptionalName = option(None, "The training run. Default: the latest.", "NAME|DIR")
    out: OptionalPath = option(None, "A .csv or .parquet file. Default: in the run.", "FILE")
    model: ModelSpec = option(None, "file.py:factory, if the run trained your own.", "MODEL")
