import logging
import math
from pathlib import Path

from candidate_data.commands.compare_audits.options import CompareAuditsOptions
from candidate_data.commands.compare_audits.result import AuditTotals, CompareAuditsResult
from candidate_data.commands.declaration import command
from candidate_data.dataset import Dataset
from candidate_data.dataset.audit_history import AuditSummary, list_audit_numbers, load_summary
from candidate_data.errors import InputError
from candidate_data.options import StrPath

log = logging.getLogger(__name__)


@command(CompareAuditsOptions)
def compare_audits(dataset: Dataset, options: CompareAuditsOptions) -> CompareAuditsResult:
    first = _find_previous_audit(dataset) if options.before is None else options.before
    before_totals, before = _load_audit(dataset, first)
    after_totals, after = _load_audit(dataset, dataset if options.after is None else options.after)
    if before.model != after.model:
        log.warning("The change may be due to the models: %s, then %s.", before.model, after.model)
    change = after.error_rate - before.error_rate
    variance = sum(s.error_rate * (1 - s.error_rate) / s.row_count for s in (before, after))
    margin = 1.96 * math.sqrt(variance)
    return CompareAuditsResult(
        before=before_totals,
        after=after_totals,
        change=change,
        margin=margin,
        outcome="better" if change < -margin else "worse" if change > margin else "no clear change",
        no_longer_suspect=len(set(before.suspect_ids) - set(after.suspect_ids)),
        newly_suspect=len(set(after.suspect_ids) - set(before.suspect_ids)),
        by_class={
            name: (before.get_class_error_rate(name), after.get_class_error_rate(name))
            for name in before.rows_by_class | after.rows_by_class
        },
    )


def _find_previous_audit(dataset: Dataset) -> int:
    numbers = list_audit_numbers(root := dataset.snapshot().path)
    if len(numbers) < 2:
        raise InputError(f"{root} has no two different audits. Change the data and run `audit`.")
    return numbers[-2]


def _load_audit(dataset: Dataset, name: int | StrPath) -> tuple[AuditTotals, AuditSummary]:
    if isinstance(name, int) or (isinstance(name, str) and name.isdecimal()):
        root, number = dataset.path, int(name)
    else:
        root = Path(name).expanduser()
        number = max(list_audit_numbers(root), default=1)
    audit = load_summary(root, number)
    return AuditTotals(f"{root} #{number}", audit.model, audit.row_count, audit.error_rate), audit
