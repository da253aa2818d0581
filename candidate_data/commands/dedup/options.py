from collections.abc import Callable

from candidate_data.duplicates.options import DetectorOptions
from candidate_data.options import OptionalName, Strings, argument, callback, option
from candidate_data.settings import PipelineOptions


class DedupOptions(DetectorOptions, PipelineOptions):
    train: OptionalName = argument(
        "Check this SOURCE instead of the dataset, and store nothing.",
        "TRAIN",
        default=None,
        kw_only=False,
        is_in_pipeline=False,
    )
    test: Strings = option((), "A test set. The last one becomes `train`'s default.", "SOURCE")
    within: bool = option(False, "Group the near-copies inside the dataset.")
    check: bool = option(False, "Exit 1 on an overlap with no verdict, or an unreadable image.")
    allow_identical: bool = option(False, "Let held-back identical copies pass --check.")
    forget: OptionalName = option(
        None, "Stop holding back copies of this test set.", "NAME", min_length=1
    )
    confirm: Callable[[str], None] | None = callback("Called before `forget`; raise to cancel.")
