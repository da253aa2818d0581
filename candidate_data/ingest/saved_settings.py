"""The class list, and each source's size and labels, that imports save in the dataset."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from candidate_data.classes import load_classes
from candidate_data.dataset import ClassSpec
from candidate_data.dataset.catalog import Catalog
from candidate_data.errors import InputError
from candidate_data.ingest.request import ImportRequest


def get_saved_sources(catalog: Catalog) -> dict[str, dict[str, Any]]:
    """The `size` and `labels` of each source name that was imported."""
    return catalog.settings.get("import", {}).get("sources", {})


def get_class_list(classes: str | None, catalog: Catalog) -> Sequence[ClassSpec]:
    """The list that `classes` names, else the one that the dataset was last imported with."""
    if classes:
        return load_classes(classes).classes
    return [ClassSpec(**spec) for spec in catalog.settings.get("import", {}).get("classes", [])]


def save_source_settings(
    request: ImportRequest, former_names: Sequence[str], class_list: Sequence[ClassSpec]
) -> None:
    """Refuse another size or other labels than before: rows would be skipped or duplicated."""
    dataset, size, labels = request.dataset, request.options.size, request.labels
    settings = dataset.load_settings("import")
    sources = settings.setdefault("sources", {})
    for name in (*former_names, request.name):
        saved = sources.get(name)
        if not saved or not dataset.snapshot().catalog.parts:
            continue
        if saved["size"] != size:
            flag = f"--size {saved['size']}" if saved["size"] else "no --size"
            raise InputError(f"{name} was imported with {flag}. Keep that, or give --name or -d.")
        for label, class_name in labels.items():
            if saved["labels"].get(label, class_name) != class_name:
                raise InputError(
                    f"{name} was imported with its label {label!r} as {saved['labels'][label]!r}. "
                    "Rename classes with `merge-classes`, or give another --name or -d."
                )
        labels = saved["labels"] | labels
    sources[request.name] = {"size": size, "labels": labels}
    dataset.save_settings("import", settings | {"classes": list(map(asdict, class_list))})
