from candidate_data.options import OptionalPath, option
from candidate_data.settings import PipelineOptions


class ReviewOptions(PipelineOptions):
    port: int = option(0, "The port of the page; 0 takes any free one.", ge=0, le=65535)
    browser: bool = option(True, "Open the page, if run on a terminal.")
    sample_rows: int = option(1000, "The size of the random sample.", ge=1)
    export_verdicts: OptionalPath = option(None, "Write the verdicts as CSV, and exit.", "FILE")
    unreviewed: bool = option(False, "Also write a blank row for each unreviewed item.")
    import_verdicts: OptionalPath = option(None, "Load verdicts from CSV, and exit.", "FILE")
    new_classes: bool = option(False, "Let that file relabel rows to new classes.")
