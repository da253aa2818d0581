import logging
from pathlib import Path

from candidate_data.classes import load_classes, to_tiny_images_word
from candidate_data.classes.keywords import warn_of_shared_keywords
from candidate_data.classes.loading import to_absolute_spec
from candidate_data.commands.declaration import command
from candidate_data.commands.extract import records
from candidate_data.commands.extract.options import ExtractOptions
from candidate_data.commands.extract.result import ExtractResult
from candidate_data.dataset import Dataset
from candidate_data.ingest.options import DEFAULT_CLASSES
from candidate_data.readers.tiny_images import TinyImages

log = logging.getLogger(__name__)


@command(ExtractOptions, load_saved=lambda dataset, _: dataset.load_settings("extract"))
def extract(dataset: Dataset, options: ExtractOptions) -> ExtractResult:
    input_directory = options.folder.expanduser().resolve()
    tiny_images, classes_spec = TinyImages(input_directory), options.classes or DEFAULT_CLASSES
    classes = load_classes(classes_spec).classes
    paths = [Path(name).expanduser() for name in options.known_duplicates]
    paths += [p for name in records.KNOWN_DUPLICATE_FILES for p in input_directory.glob(name)]
    duplicates = set().union(*map(records.read_known_duplicates, paths))
    if not dataset.load_settings("extract"):
        log.warning(records.WITHDRAWAL_NOTICE)
    warn_of_shared_keywords(classes, to_tiny_images_word)
    result = records.extract_records(dataset, tiny_images, classes, duplicates)
    settings = {"folder": str(input_directory), "classes": to_absolute_spec(classes_spec)}
    dataset.save_settings("extract", settings)
    return result
