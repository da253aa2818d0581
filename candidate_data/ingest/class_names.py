"""Resolves a source's labels to classes."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from candidate_data.classes.keywords import normalize_label
from candidate_data.dataset import ClassSpec
from candidate_data.dataset.catalog import Catalog
from candidate_data.errors import InputError
from candidate_data.ingest.request import ImportRequest
from candidate_data.ingest.saved_settings import get_saved_sources
from candidate_data.readers import Contents
from candidate_data.readers.labels import apply_class_list, match_classes

log = logging.getLogger(__name__)


def resolve_classes(
    request: ImportRequest, catalog: Catalog, class_list: Sequence[ClassSpec]
) -> dict[str, ClassSpec]:
    """The class of each label, after `alike_labels` and `class_list` are applied."""
    contents = request.contents
    aliases = resolve_label_spellings(contents, request.name, request.options.alike_labels, catalog)
    specs = [spec for spec in contents.classes if spec.name not in aliases]
    classes = apply_class_list(specs, class_list)
    return classes | {alias: classes[label] for alias, label in aliases.items() if label in classes}


def join_stored_classes(classes: dict[str, ClassSpec], catalog: Catalog) -> dict[str, ClassSpec]:
    """`classes`, with each one that matches a class of the dataset replaced by that class."""
    distinct = {spec.name: spec for spec in classes.values()}
    matches = match_classes(list(distinct.values()), catalog.classes)
    return {label: matches.get(spec.name, spec) for label, spec in classes.items()}


def resolve_label_spellings(
    contents: Contents, name: str, choice: str | None, catalog: Catalog
) -> dict[str, str]:
    """The label that each alias stands for. `Cat` may be a typo; `Cardigan` is not `cardigan`."""
    saved = {spec.name: spec.name for spec in catalog.classes}
    saved |= get_saved_sources(catalog).get(name, {}).get("labels", {})
    aliases: dict[str, str] = {}
    unresolved = []
    for group in [] if contents.history else _group_equivalent_labels(contents):
        is_saved = all(label in saved for label in group)
        # Labels that differ only in how an accent or a space is encoded look identical.
        look_identical = len({tuple(unicodedata.normalize("NFC", n).split()) for n in group}) == 1
        if choice == "merge" or (look_identical and not is_saved):
            primary = min(group, key=lambda label: saved.get(label) != label)
            aliases |= dict.fromkeys(group, primary)
        elif is_saved:
            primaries = {saved[label]: label for label in reversed(group)}
            aliases |= {label: primaries[saved[label]] for label in group}
        elif choice is None:
            unresolved.append(" and ".join(map(repr, group)))
    if unresolved:
        problem = f"{name} has labels that differ only in spelling: {'; '.join(unresolved[:5])}."
        if contents.label_row_counts:
            raise InputError(f"{problem} Correct them, or set --alike-labels to merge or keep.")
        log.warning("%s They stay separate classes.", problem)  # Directory names are deliberate.
    return {alias: label for alias, label in aliases.items() if alias != label}


def _group_equivalent_labels(contents: Contents) -> list[list[str]]:
    """Groups of labels with the same normalized form, the one with the most rows first."""
    groups = defaultdict(list)
    for spec in sorted(contents.classes, key=lambda s: -contents.label_row_counts.get(s.name, 0)):
        groups[normalize_label(spec.name), spec.wnid].append(spec.name)
    return [names for names in groups.values() if len(names) > 1]
