from candidate_data.commands.declaration import command
from candidate_data.commands.import_.options import ImportOptions
from candidate_data.dataset import Dataset
from candidate_data.ingest.importing import import_source
from candidate_data.ingest.receiving import HistoryHooks
from candidate_data.ingest.result import ImportResult
from candidate_data.test_sets import TestSetManager


@command(ImportOptions)
def import_(dataset: Dataset, options: ImportOptions) -> ImportResult:
    test_sets = TestSetManager(dataset, options.pipeline)
    source = test_sets.sources.locate(options.source, "train")
    hooks = HistoryHooks(test_sets.adopt_checks, options.confirm_removal)
    return import_source(dataset, source, options, hooks)
