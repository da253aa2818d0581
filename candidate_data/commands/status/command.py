from collections import Counter

import pyarrow.compute as pc

from candidate_data.commands.declaration import command
from candidate_data.commands.status.options import StatusOptions
from candidate_data.commands.status.result import CheckStatus, RunStatus, StatusResult
from candidate_data.dataset import ClassCount, Dataset, Snapshot
from candidate_data.dataset.columns import count_values, equals


@command(StatusOptions)
def status(dataset: Dataset, options: StatusOptions) -> StatusResult:
    if not dataset.exists:
        next_step = "There is no dataset here yet. Start one with `crawl` or `import SOURCE`."
        return StatusResult(dataset.path, 0, 0, 0, 0, 0, 0, {}, {}, [], [], next_step)
    snapshot = dataset.snapshot()
    states = count_values(snapshot.table["state"])
    classes = snapshot.count_classes()
    coverage = snapshot.get_attachment("completeness")
    checks = []
    for name, check in snapshot.checks_by_name.items():
        count = len(snapshot.select_uncovered_rows(check))
        checks.append(CheckStatus(test=name, test_rows=check.members.rows, unchecked_rows=count))
    runs = [
        RunStatus(
            name=run.path.name,
            run_dir=str(run.path),
            stale=run.stale,
            chosen_epoch=run.summary.get("chosen_epoch"),
            test_accuracy=run.summary.get("test_accuracy"),
        )
        for run in snapshot.runs()
    ]
    return StatusResult(
        dataset=dataset.path,
        found=states.total(),
        kept=states["kept"],
        rejected=states["rejected"],
        pending=states["pending"],
        usable=sum(count.usable for count in classes.values()),
        unreachable=pc.sum(coverage["unreachable"], min_count=0).as_py() if coverage else 0,
        reasons=dict(count_values(snapshot.table["reason"])),
        classes=classes,
        checks=checks,
        runs=runs,
        next_step=_describe_next_step(snapshot, states, classes, checks, runs),
        default_test=default.name if (default := snapshot.catalog.default_test) else None,
    )


def _describe_next_step(
    snapshot: Snapshot,
    states: Counter[str],
    classes: dict[str, ClassCount],
    checks: list[CheckStatus],
    runs: list[RunStatus],
) -> str:
    crawl = snapshot.catalog.attachments.get("completeness")
    if crawl and not crawl.details["finished"]:
        return "The crawl is not finished. Run `crawl` again."
    if states["pending"]:
        return "Run the same `crawl` or `import` again to fetch the pending rows."
    if not states["kept"]:
        return "Add rows with `crawl` or `import SOURCE`."
    if not checks:
        return "Check for overlaps with `dedup --test SOURCE`."
    if any(check["unchecked_rows"] for check in checks):
        return "Check the new rows with `dedup`; `train` and `export` do that first too."
    if blocker := _describe_training_blocker(classes):
        return blocker
    if runs and runs[-1]["stale"]:
        return "Run `train` again: the last run's rows, labels, classes or test set have changed."
    next_command = "`audit` the labels or `export OUT`" if runs else "`train`"
    if suspects := equals(snapshot.table["overlap"], "suspect").sum():
        return f"`review` the {suspects:,} suspect rows, or {next_command} without them."
    return f"Next, {next_command}."


def _describe_training_blocker(classes: dict[str, ClassCount]) -> str | None:
    """Why `train` would fail: no row is usable, or the checks have emptied a class."""
    emptied = [
        repr(name)
        for name, count in classes.items()
        if name and not count.usable and count.left_out.keys() & {"duplicate", "suspect"}
    ]
    has_usable_rows = any(count.usable for count in classes.values())
    if emptied:
        scope = f" in {', '.join(emptied[:5])}" if has_usable_rows else ""
        return (
            f"No row is usable{scope}. `review` the overlaps, add rows with `crawl` or "
            "`import SOURCE`, or drop a wrong test set with `dedup --forget NAME`."
        )
    if not has_usable_rows:
        return "No row is usable. Add labelled rows with `crawl` or `import SOURCE`."
    return None
