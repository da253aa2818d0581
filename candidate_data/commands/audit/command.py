import logging
from dataclasses import asdict

import pyarrow as pa
from pydantic import TypeAdapter

from candidate_data import __version__
from candidate_data.commands.audit import evidence, tables
from candidate_data.commands.audit.evidence import Evidence
from candidate_data.commands.audit.options import AuditOptions
from candidate_data.commands.audit.result import AuditResult, AuditStatistics
from candidate_data.commands.audit.rows import AuditRows
from candidate_data.commands.declaration import command
from candidate_data.dataset import Dataset, Snapshot, compute_fingerprint
from candidate_data.dataset.audit_history import AuditSummary, save_summary
from candidate_data.dataset.catalog import Attachment
from candidate_data.dataset.files import store_table
from candidate_data.dataset.frames import hash_rows
from candidate_data.dataset.runs import find_run
from candidate_data.dataset.sample import estimate_sample_noise_rate
from candidate_data.dataset.upgrade import upgrade_rows
from candidate_data.methods.intervals import compute_binomial_interval
from candidate_data.methods.labels.noise_model import NoiseModel

log = logging.getLogger(__name__)

_MAX_RESULT_PAIRS = 10


@command(AuditOptions)
def audit(dataset: Dataset, options: AuditOptions) -> AuditResult:
    """It stores a score for every label, keyword and pair of classes, and changes no label."""
    upgrade_rows(dataset)
    snapshot = dataset.snapshot()
    rows, run = AuditRows.from_snapshot(snapshot), None
    if options.run:
        run = find_run(snapshot.runs(), None if options.run == "latest" else options.run)
    fingerprint = compute_fingerprint(
        options.model_dump(exclude={"max_error_rate", "device"}),
        run and run.summary,
        __version__,
        hash_rows(rows.frame, "excluded_because"),
        rows.keyword_hits.groupby(["class_name", "keyword"])["row"].sum().to_csv(),
    )
    previous = snapshot.catalog.attachments.get("audit")
    up_to_date = previous is not None and previous.details.get("inputs") == fingerprint
    if not up_to_date:
        if run:
            scored = evidence.from_run(snapshot, rows, run, options.method)
        else:
            scored = evidence.from_embeddings(snapshot, rows, options)
        _store_audit(dataset, scored, options, int(rows.is_included.sum()), fingerprint)
    return _load_result(dataset.snapshot(), options.max_error_rate, up_to_date)


def _store_audit(
    dataset: Dataset, scored: Evidence, options: AuditOptions, row_count: int, fingerprint: str
) -> None:
    rows, default = scored.rows, scored.default_errors
    is_unverified = rows.is_included & ~rows.is_verified
    suspects = rows.frame[default.suspect & is_unverified]
    summary = AuditSummary(
        model=scored.model,
        rows_by_class=rows.frame["label"][rows.is_included].value_counts().sort_index().to_dict(),
        suspects_by_class=suspects["label"].value_counts().to_dict(),
        suspect_ids=suspects["id"].tolist(),
    )
    min_errors = min(scored.noise.min_error_rate * is_unverified.sum(), len(suspects))
    max_errors = ((default.predicted != rows.labels) | default.suspect)[is_unverified].sum()
    scores = tables.build_row_table(scored, options.share)
    problems = scores["problem"].to_pandas().value_counts()
    statistics = AuditStatistics(
        audit=save_summary(dataset.path, summary),
        method=options.method,
        model=scored.model,
        rows=len(scores),
        not_audited=row_count - len(scores),
        suspects=int(problems.sum()),
        wrong_class=int(problems.get("wrong class", 0)),
        off_topic=int(problems.get("off topic", 0)),
        error_rate=summary.error_rate,
        low=float(compute_binomial_interval(min_errors, len(scores))[0]),
        high=float(compute_binomial_interval(max_errors, len(scores))[1]),
        inconclusive=_explain_inconclusive(scored.noise, summary.error_rate),
    )
    attachments = {
        "keywords": (tables.build_keyword_table(scored), {}),
        "overlaps_between_classes": (tables.build_overlap_table(scored), {}),
        "audit": (scores, asdict(statistics) | {"inputs": fingerprint}),
    }
    with dataset.edit_tables() as catalog:  # One commit, so that the tables never mix two audits.
        for name, (table, details) in attachments.items():
            file = store_table(dataset.path, "tables", table)
            catalog.attachments[name] = Attachment(file=file, details=details)


def _load_result(snapshot: Snapshot, max_error_rate: float | None, up_to_date: bool) -> AuditResult:
    details = snapshot.catalog.attachments["audit"].details
    statistics = TypeAdapter(AuditStatistics).validate_python(details)
    if statistics.inconclusive:
        log.warning("%s", statistics.inconclusive)
    scores: pa.Table = snapshot.get_attachment("audit")
    keywords: pa.Table = snapshot.get_attachment("keywords")
    overlaps: pa.Table = snapshot.get_attachment("overlaps_between_classes")
    return AuditResult(
        **asdict(statistics),
        reviewed_sample=estimate_sample_noise_rate(snapshot),
        keywords=keywords.to_pylist(),
        overlapping_classes=overlaps.slice(0, _MAX_RESULT_PAIRS).to_pylist(),
        up_to_date=up_to_date,
        incomplete=_explain_failure(statistics, max_error_rate),
        scores=scores.sort_by("label_score").to_pandas(),
    )


def _explain_inconclusive(noise: NoiseModel, error_rate: float) -> str | None:
    remedy = "Try another --embed, or label a random sample in `review`."
    if noise.evidence is None:
        return f"The model cannot separate these classes, so no label is suspected. {remedy}"
    if noise.is_too_weak(error_rate):
        return (
            f"The model disagrees with {noise.evidence.dispute_rate:.0%} of the labels where it is "
            f"most confident, and is too weak to tell label errors from its own. {remedy}"
        )
    return None


def _explain_failure(statistics: AuditStatistics, max_error_rate: float | None) -> str | None:
    if max_error_rate is None:
        return None
    limit = f"the limit of {max_error_rate:.2%} (--max-error-rate)"
    if statistics.error_rate > max_error_rate:
        return (
            f"The estimated error rate, {statistics.error_rate:.2%}, is above {limit}. "
            "Fix the suspects in `review`, or drop weak keywords."
        )
    return f"An inconclusive audit cannot pass {limit}." if statistics.inconclusive else None
