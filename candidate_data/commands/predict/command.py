import logging
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa

from candidate_data.commands.declaration import command
from candidate_data.commands.predict.options import PredictOptions
from candidate_data.commands.predict.result import PredictResult
from candidate_data.csv_files.writing import to_csv
from candidate_data.dataset import Dataset
from candidate_data.dataset.columns import TEXT
from candidate_data.dataset.files import write_atomically
from candidate_data.dataset.parts import argsort_naturally
from candidate_data.dataset.runs import find_run
from candidate_data.errors import InputError
from candidate_data.ingest.source_store import SourceStore, match_labels
from candidate_data.ingest.streaming import Batch, SourceStream
from candidate_data.methods.compute.devices import select_device
from candidate_data.models.classifier import Classifier

log = logging.getLogger(__name__)

_ROW_SCHEMA = pa.schema(dict.fromkeys(("id", "source", "source_id", "label", "reason"), TEXT))


@command(PredictOptions)
def predict(dataset: Dataset, options: PredictOptions) -> PredictResult:
    snapshot = dataset.snapshot() if dataset.exists else None
    run = find_run(snapshot.runs() if snapshot else [], options.run)
    if run.stale:
        log.warning("The run %s is stale: %s.", run.path.name, run.stale_reason)
    sources = SourceStore.from_pipeline(options.pipeline)
    source = sources.locate(options.source, "predict")
    out = (options.out or run.path / "predictions" / f"{Path(source.name).name}.csv").expanduser()
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out {out} must end in .csv or .parquet.")
    if out.resolve() == Path(str(source.spec)).resolve():
        raise InputError(f"--out {out} would overwrite the source. Name another file.")
    stream = SourceStream(source, sources.allow_private)
    class_names = match_labels(stream.classes, snapshot, options.classes) if snapshot else {}
    classifier = Classifier.from_run(run, options.model, select_device(options.device))
    table = _predict_rows(stream, classifier, run.summary["kind"])
    with write_atomically(out) as temporary:
        if out.suffix.lower() == ".csv":
            temporary.write_bytes(to_csv(table))
        else:
            table.to_parquet(temporary, index=False)
    labels, predicted = table["label"].replace(class_names), table["predicted"]
    is_correct = (labels == predicted)[labels.isin(classifier.classes) & predicted.notna()]
    return PredictResult(
        run_dir=run.path,
        out=out,
        rows=len(table),
        predicted=dict(Counter(predicted.dropna()).most_common()),
        unread=dict(Counter(table["reason"].dropna())),
        labelled_rows=len(is_correct),
        accuracy=float(is_correct.mean()) if len(is_correct) else None,
        table=table,
    )


def _predict_rows(stream: SourceStream, classifier: Classifier, kind: str) -> pd.DataFrame:
    """Every row, in manifest order. An unreadable one has a `reason` and no prediction."""
    row_tables, predictions = [], []

    def predict_batch(batch: Batch) -> None:
        columns = {name: [getattr(row, name) for row, _ in batch] for name in _ROW_SCHEMA.names}
        row_tables.append(pa.table(columns, _ROW_SCHEMA))
        contents = {row.id: content for row, content in batch if content is not None}
        kinds = {"text" if isinstance(content, str) else "image" for content in contents.values()}
        if other_kinds := kinds - {kind}:
            raise InputError(f"This run labels {kind} rows, not {other_kinds.pop()} rows.")
        if contents:
            inputs = classifier.model.compute_inputs(list(contents.values()))
            predictions.append(classifier.predict_labels(inputs).assign(id=list(contents)))

    stream.process_batches(predict_batch)
    rows = pa.concat_tables(row_tables)
    if not predictions:
        reasons = dict(Counter(rows["reason"].to_pylist()))
        raise InputError(f"The source has no row that can be read. Rows by reason: {reasons}.")
    table = rows.take(argsort_naturally(rows)).to_pandas()
    table = table.merge(pd.concat(predictions).drop_duplicates("id"), on="id", how="left")
    table = table.drop_duplicates("id", ignore_index=True)
    table["reason"] = table["reason"].where(table["predicted"].isna())
    return table[["source_id", "predicted", "confidence", "label", "reason"]]
