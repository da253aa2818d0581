from candidate_data.ingest.options import CLASSES_HELP, ClassesName
from candidate_data.options import REQUIRED, FilePath, Strings, argument, option
from candidate_data.settings import PipelineOptions


class ExtractOptions(PipelineOptions):
    folder: FilePath = argument(
        "The directory of tiny_images.bin.", "DIR", default=REQUIRED, kw_only=False
    )
    classes: ClassesName = option(None, CLASSES_HELP, "NAME|FILE")
    known_duplicates: Strings = option((), "similar_imgs.json or a ti_indices file.", "FILE")
