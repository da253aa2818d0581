"""Decodes labels, and matches those of two sources by name or WordNet id, never by index."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from candidate_data.classes.keywords import normalize_label
from candidate_data.classes.wordnet import WNID
from candidate_data.dataset import ClassSpec
from candidate_data.errors import InputError
from candidate_data.readers.items import to_text


class UnusableLabelsError(InputError):
    """The labels cannot be read, but the content can."""


def decode_labels(values: Sequence[object], names: Sequence[str], file: object) -> list[str | None]:
    """Labels as text. If there are class `names`, numbers index them, and -1 is no label."""
    texts = {value: to_text(value) for value in set(values) if value == value}
    for value, text in texts.items():
        if isinstance(value, int | float) and text and names:
            if text != "-1" and not (text.isdecimal() and int(text) < len(names)):
                raise InputError(f"{file} has the label {text}, but only {len(names)} classes.")
            texts[value] = None if text == "-1" else names[int(text)]
    return [texts.get(value) for value in values]


def create_class_specs(
    labels: Iterable[str | None], declared: Collection[ClassSpec] = ()
) -> list[ClassSpec]:
    """`declared`, then a class for each other label, in sorted order."""
    others = set(filter(None, labels)) - {spec.name for spec in declared}
    names = sorted(others, key=lambda name: (name.isdecimal() and len(name), name))
    return [*declared, *(ClassSpec(n, wnid=n if WNID.fullmatch(n) else None) for n in names)]


def find_equivalent_labels(name: str, labels: Collection[str]) -> list[str]:
    """The name itself, or else those that differ from it only in case and separators."""
    if name in labels:
        return [name]
    return sorted(other for other in labels if normalize_label(other) == normalize_label(name))


def match_classes(
    source_classes: Sequence[ClassSpec], target_classes: Sequence[ClassSpec]
) -> dict[str, ClassSpec]:
    """The target class of each source class name that has one."""
    by_name = {spec.name: spec for spec in target_classes}
    by_wnid = {spec.wnid: spec for spec in target_classes if spec.wnid}
    source_counts = Counter(normalize_label(spec.name) for spec in source_classes)
    by_normalized = defaultdict(list)
    for spec in target_classes:
        by_normalized[normalize_label(spec.name)].append(spec)
    matches = {}
    for spec in source_classes:
        normalized = normalize_label(spec.name)
        match = by_name.get(spec.name) or by_wnid.get(spec.wnid or "")
        if match is None and source_counts[normalized] == len(by_normalized[normalized]) == 1:
            match = by_normalized[normalized][0]
        if match:
            matches[spec.name] = match
    return matches


def apply_class_list(
    source_classes: Sequence[ClassSpec], class_list: Sequence[ClassSpec]
) -> dict[str, ClassSpec]:
    """The class of each source label under `--classes`. Only here are integer labels indices."""
    named = {spec.name: spec for spec in source_classes}
    matches = match_classes(source_classes, class_list)
    if class_list and not matches and all(re.fullmatch(r"(-1|\d+)(\.0)?", name) for name in named):
        named = {name: spec for name, spec in named.items() if float(name) != -1}  # No label.
        for name in named:
            if int(float(name)) >= len(class_list):
                raise InputError(
                    f"There is a label {name}, but --classes lists only {len(class_list)} classes, "
                    "counted from 0."
                )
            matches[name] = class_list[int(float(name))]
    return named | matches


def find_name(name: str, known: Collection[str], what: str) -> str:
    matches = find_equivalent_labels(name, known)
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(name, list(known), 5, cutoff=0.4)
    hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "See `status` or `audit`."
    raise InputError(f"There is no {what} {name!r}. {hint}")
