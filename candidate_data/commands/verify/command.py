from candidate_data.commands.declaration import command
from candidate_data.commands.verify.options import VerifyOptions
from candidate_data.commands.verify.result import VerifyResult
from candidate_data.dataset import Dataset
from candidate_data.dataset.integrity import ADDED_FILE_PROBLEM, inspect_dataset, inspect_export


@command(VerifyOptions)
def verify(dataset: Dataset, options: VerifyOptions) -> VerifyResult:
    root = (options.path or dataset.path).expanduser()
    report = inspect_dataset(root) if Dataset(root).exists else inspect_export(root)
    damaged = {str(file): problem for file, problem in report.damaged.items()}
    added = [file for file, problem in damaged.items() if problem == ADDED_FILE_PROBLEM]
    corrupt = [file for file, problem in damaged.items() if problem != ADDED_FILE_PROBLEM]
    remedies = {"Restore from a copy": corrupt, "Move out of the export": added}
    messages = [f"{remedy}: {', '.join(files)}" for remedy, files in remedies.items() if files]
    return VerifyResult(report.file_count, damaged, ". ".join(messages) or None)
