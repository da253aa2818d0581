"""Verifies the files of a dataset or an export against their checksums."""

from pathlib import Path
from typing import NamedTuple

from candidate_data.dataset.catalog import CATALOG_FILE, read_catalog
from candidate_data.dataset.export_metadata import CHECKSUMS_FILE, read_checksums
from candidate_data.dataset.files import CorruptFileError, hash_file
from candidate_data.dataset.verdicts import read_verdict_log
from candidate_data.errors import InputError
from candidate_data.progress import track_progress

ADDED_FILE_PROBLEM = "not part of the export"


class IntegrityReport(NamedTuple):
    file_count: int
    damaged: dict[Path, str]


def inspect_dataset(root: Path) -> IntegrityReport:
    expected: dict[Path, str] = {}
    damaged: dict[Path, str] = {}
    for directory in (root, *sorted((root / "tests").glob("[!.]*"))):
        try:
            if not (directory / CATALOG_FILE).is_file():
                raise CorruptFileError(directory / CATALOG_FILE, "missing")
            for ref in read_catalog(directory).list_files():
                expected[directory / ref.path] = ref.sha256
            read_verdict_log(directory)
        except CorruptFileError as error:
            damaged[error.args[0]] = error.args[1]
    return IntegrityReport(len(expected), damaged | _find_mismatches(expected))


def inspect_export(root: Path) -> IntegrityReport:
    if not (root / CHECKSUMS_FILE).is_file():
        raise InputError(f"{root} is neither a dataset nor an export. Give the directory of one.")
    expected = {root / name: sha256 for name, sha256 in read_checksums(root).items()}
    present = {path for path in root.rglob("*") if path.is_file() and path.name != ".DS_Store"}
    added = sorted(present - set(expected) - {root / CHECKSUMS_FILE})
    damaged = _find_mismatches(expected) | dict.fromkeys(added, ADDED_FILE_PROBLEM)
    return IntegrityReport(len(expected), damaged)


def _find_mismatches(expected: dict[Path, str]) -> dict[Path, str]:
    damaged = {}
    with track_progress("Verifying", len(expected)) as bar:
        for path, sha256 in expected.items():
            if not path.is_file():
                damaged[path] = "missing"
            elif hash_file(path) != sha256:
                damaged[path] = "changed"
            bar.advance()
    return damaged
