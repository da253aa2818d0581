"""Croissant 1.1 metadata: the files, and the manifest's columns as a record set."""

import json
from collections.abc import Iterator
from pathlib import Path

from candidate_data.commands.export.card import count_column_values
from candidate_data.commands.export.formats.base import FormatWriter
from candidate_data.commands.export.options import ExportOptions
from candidate_data.dataset.export_metadata import MANIFEST_FILE

Node = dict[str, object]
COLUMNS = ("id", "label", "source", "source_id", "content_sha256", "url", "owner", "license")
PLAIN_TERMS = (
    "arrayShape citeAs column containedIn equivalentProperty extract field fileObject "
    "fileProperty fileSet format includes isArray isLiveDataset jsonPath key md5 parentField "
    "path recordSet references regex repeated replace samplingRate separator source subField "
    "transform"
)
CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in PLAIN_TERMS.split()},
}


def render_croissant(writer: FormatWriter, options: ExportOptions, hashes: dict[str, str]) -> str:
    """`hashes` has the SHA-256 of the export's files, by relative path."""
    snapshot, rows = writer.snapshot, writer.rows
    tests = ", ".join(snapshot.checks_by_name) or "no test set (unchecked)"
    types = dict.fromkeys(COLUMNS, "sc:Text") | {"usable": "sc:Boolean"}
    if snapshot.kind == "text":
        types["text"] = "sc:Text"
    fields = [_describe_field(column, data_type) for column, data_type in types.items()]
    metadata = {
        "@context": CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": options.name or snapshot.path.name,
        "description": f"{len(rows)} {snapshot.kind} rows, noisy labels, checked against {tests}.",
        "license": list(count_column_values(rows, "license")),
        "url": options.url,
        "creator": {"@type": "sc:Organization", "name": options.creator},
        "datePublished": str(options.published or snapshot.catalog.created),
        "distribution": list(_describe_files(writer, hashes)),
        "recordSet": [{"@type": "cr:RecordSet", "@id": "rows", "field": fields}],
    }
    return json.dumps(metadata, indent=1)


def _describe_files(writer: FormatWriter, hashes: dict[str, str]) -> Iterator[Node]:
    media_types = {".parquet": "application/x-parquet", **dict(writer.media_types)}
    for path, sha256 in hashes.items():
        if media_type := media_types.get(Path(path).suffix):
            file = {"@type": "cr:FileObject", "@id": path, "contentUrl": path}
            yield {**file, "encodingFormat": media_type, "sha256": sha256}
    if writer.get_class_directories():
        types = [media_type for _, media_type in writer.media_types]
        yield {"@type": "cr:FileSet", "@id": "files", "includes": "*/*", "encodingFormat": types}


def _describe_field(column: str, data_type: str) -> Node:
    source = {"fileObject": {"@id": MANIFEST_FILE}, "extract": {"column": column}}
    return {"@type": "cr:Field", "@id": f"rows/{column}", "dataType": data_type, "source": source}
