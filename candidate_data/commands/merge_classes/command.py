from candidate_data.commands.declaration import command
from candidate_data.commands.merge_classes.options import MergeClassesOptions
from candidate_data.dataset import Dataset, Snapshot, Verdict
from candidate_data.dataset.label_edits import LabelEditResult, apply_label_edit
from candidate_data.errors import InputError
from candidate_data.readers.labels import find_equivalent_labels, find_name


@command(MergeClassesOptions)
def merge_classes(dataset: Dataset, options: MergeClassesOptions) -> LabelEditResult:
    snapshot = dataset.snapshot()
    if options.undo:
        restored = _list_merged_classes(snapshot, options.classes)
        verdicts = [Verdict(kind="class", subject=name, decision=None) for name in restored]
        return apply_label_edit(dataset, verdicts, f"Restored {', '.join(restored)}")
    merges = snapshot.merges
    existing = [*(spec.name for spec in snapshot.classes), *merges]
    classes = list(dict.fromkeys(find_name(name, existing, "class") for name in options.classes))
    into = (options.into or "").strip() or classes[0]
    into = next(iter(find_equivalent_labels(into, existing)), into)
    for name in (*classes, into):
        if name in merges and (name == into or merges[name] != into):
            raise InputError(
                f"{name!r} is already merged into {merges[name]!r}. Use that name, or --undo."
            )
    if not (merged := [name for name in classes if name != into]):
        raise InputError(f"Only {into!r} was given. Give two classes, or a new name with --into.")
    added = [name for name in merged if name not in merges]
    verdicts = [Verdict(kind="class", subject=name, decision="merge", value=into) for name in added]
    return apply_label_edit(dataset, verdicts, f"Merged {', '.join(merged)} into {into}")


def _list_merged_classes(snapshot: Snapshot, names: tuple[str, ...]) -> list[str]:
    """The merged classes among `names`, and the classes merged into the other `names`."""
    verdicts = (*snapshot.received_verdicts, *snapshot.verdicts)
    merges = {v.subject: (v.value or "", v.at) for v in verdicts if v.decision == "merge"}
    existing = {*merges, *(target for target, _ in merges.values())}
    requested = {find_name(name, existing, "merged class") for name in names}
    undone_at = {v.subject: v.at for v in snapshot.verdicts if v.kind == "class" and not v.decision}
    return [
        name
        for name, (target, merged_at) in merges.items()
        if name in requested
        # A repeated undo of a class's own merge must not also undo the earlier merges into it.
        or (target in requested - set(merges) and undone_at.get(target, merged_at) <= merged_at)
    ]
