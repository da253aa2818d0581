from candidate_data.ingest.options import IngestOptions, RemovalConsentOptions
from candidate_data.options import REQUIRED, Name, argument
from candidate_data.settings import PipelineOptions


class ImportOptions(IngestOptions, RemovalConsentOptions, PipelineOptions):
    source: Name = argument(
        "A directory, table, array file, CIFAR archive, export or known name.",
        "SOURCE",
        default=REQUIRED,
        kw_only=False,
    )
