import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.commands.declaration import command
from candidate_data.commands.drop_keyword.options import DropKeywordOptions
from candidate_data.dataset import Dataset, Snapshot, Verdict
from candidate_data.dataset.label_edits import LabelEditResult, apply_label_edit
from candidate_data.errors import InputError
from candidate_data.readers.labels import find_name

_ALL_CLASSES = ""


@command(DropKeywordOptions)
def drop_keyword(dataset: Dataset, options: DropKeywordOptions) -> LabelEditResult:
    snapshot = dataset.snapshot()
    merges, classes_by_keyword = snapshot.merges, _group_classes_by_keyword(snapshot)
    keywords = [find_name(name, classes_by_keyword, "keyword") for name in options.keywords]
    decision, verb = (None, "Restored") if options.undo else ("drop", "Dropped")
    verdicts = []
    for keyword in keywords:
        scope, classes = _ALL_CLASSES, classes_by_keyword[keyword]
        if options.class_name is not None:
            names = classes | {merges.get(name, name) for name in classes}
            scope = find_name(options.class_name, names, f"class with keyword {keyword!r} named")
        for name in _list_dropped_classes(snapshot, keyword, scope) if options.undo else [scope]:
            verdicts.append(Verdict(kind="keyword", subject=keyword, other=name, decision=decision))
    return apply_label_edit(dataset, verdicts, f"{verb} {', '.join(keywords)}")


def _list_dropped_classes(snapshot: Snapshot, keyword: str, scope: str) -> list[str]:
    """The classes for which `keyword` is dropped, among `scope` and those merged into it."""
    verdicts = (*snapshot.received_verdicts, *snapshot.verdicts)
    dropped = [v.other for v in verdicts if v.decision == "drop" and v.subject == keyword]
    if scope != _ALL_CLASSES and _ALL_CLASSES in dropped:
        raise InputError(f"{keyword!r} was dropped for every class. Restore it without --class.")
    return [name for name in dropped if scope in (_ALL_CLASSES, name, snapshot.merges.get(name))]


def _group_classes_by_keyword(snapshot: Snapshot) -> dict[str, set[str]]:
    keywords = snapshot.stored["keywords"].combine_chunks()
    labels = snapshot.stored["label"].take(pc.list_parent_indices(keywords))
    table = pa.table({"keyword": keywords.flatten(), "label": labels})
    groups = table.group_by("keyword").aggregate([("label", "distinct")]).to_pylist()
    return {group["keyword"]: set(group["label_distinct"]) - {None, ""} for group in groups}
