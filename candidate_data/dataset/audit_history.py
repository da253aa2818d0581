"""A summary of every audit, kept so that two can be compared."""

from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from candidate_data.dataset.files import CorruptFileError, write_atomically
from candidate_data.errors import InputError


class AuditSummary(BaseModel):
    """The suspects are the default method's, so that audits by any method are comparable."""

    model: str
    rows_by_class: dict[str, int]
    suspects_by_class: dict[str, int]
    suspect_ids: list[str]

    @property
    def row_count(self) -> int:
        return sum(self.rows_by_class.values())

    @property
    def error_rate(self) -> float:
        return len(self.suspect_ids) / self.row_count

    def get_class_error_rate(self, name: str) -> float | None:
        row_count = self.rows_by_class.get(name)
        return self.suspects_by_class.get(name, 0) / row_count if row_count else None


def save_summary(root: Path, summary: AuditSummary) -> int:
    """Return the audit's number, which is the latest one's if `summary` equals it."""
    with FileLock(root / ".audits.lock"):
        number = max(list_audit_numbers(root), default=0)
        if not number or load_summary(root, number) != summary:
            number += 1
            with write_atomically(_get_summary_path(root, number)) as temporary:
                temporary.write_text(summary.model_dump_json(), encoding="utf-8")
    return number


def list_audit_numbers(root: Path) -> list[int]:
    return sorted(int(file.stem) for file in root.glob("audits/*.json") if file.stem.isdecimal())


def load_summary(root: Path, number: int) -> AuditSummary:
    try:
        return AuditSummary.model_validate_json(_get_summary_path(root, number).read_bytes())
    except FileNotFoundError:
        numbers = ", ".join(map(str, list_audit_numbers(root))) or "none yet; run `audit`"
        raise InputError(f"{root} has no audit {number}. It has: {numbers}.") from None
    except ValidationError:
        raise CorruptFileError(_get_summary_path(root, number), "damaged") from None


def _get_summary_path(root: Path, number: int) -> Path:
    return root / "audits" / f"{number:04}.json"
