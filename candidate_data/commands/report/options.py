from candidate_data.options import OptionalPath, argument, option
from candidate_data.settings import PipelineOptions


class ReportOptions(PipelineOptions):
    out: OptionalPath = argument(
        "Default: report.html in the dataset.", "FILE", "--out", default=None, kw_only=False
    )
    samples: int = option(12, "Rows shown for each class; 0 shows no content.", ge=0, le=100)
