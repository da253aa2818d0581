"""Small datasets with known pairs, suspects and keywords, written directly to the store."""

import pyarrow as pa

from candidate_data import test_sets
from candidate_data.dataset import ClassSpec, Dataset, Row, compute_row_id
from candidate_data.fake_flickr.drawing import draw_image, edit_image
from candidate_data.images import prepare_image

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
SPECIAL_NAMES = ("=1+1", "007", "NA", "../x", "'quoted", "TRUE", "-2", "Mar 1", MARKUP)


def add_rows(dataset, contents, labels, keywords=None):
    """Row i has the source id str(i). Returns the rows in that order."""
    with dataset.open_writer() as writer:
        writer.declare_classes(ClassSpec(name) for name in dict.fromkeys(labels) if name)
        for index, (content, label) in enumerate(zip(contents, labels, strict=True)):
            text = content if isinstance(content, str) else None
            row = Row(
                compute_row_id("drawn", str(index), label),
                label,
                "drawn",
                str(index),
                keywords=(keywords[index],) if keywords else (),
                text=text,
            )
            writer.add_row(row, None if text else prepare_image(content))
    rows = dataset.to_pandas()
    return rows.set_index(rows["source_id"].astype(int)).sort_index()


def record_check(dataset, rows, test_contents, pairs):
    """`pairs` are (row, test row, score); 0.5 is suspect and 0.9 duplicate."""
    test = Dataset(dataset.tests_dir / "copy")
    tests = add_rows(test, test_contents, ["cat"] * len(test_contents))
    row_indices, test_indices, scores = map(list, zip(*pairs, strict=True))
    table = {
        "content_sha256": rows["content_sha256"][row_indices].tolist(),
        "test_sha256": tests["content_sha256"][test_indices].tolist(),
        "l2": [1 - score for score in scores],
        "ssim": [None] * len(scores),
        "score": scores,
    }
    test_sets.record_check(
        dataset,
        name="drawn test",
        source=None,
        test=test.snapshot(),
        method={},
        suspect_at=0.5,
        duplicate_at=0.9,
        covered=rows["content_sha256"].tolist(),
        pairs=pa.table(table),
    )


def attach_audit(dataset, rows, suggestions):
    """The first rows are suspect, in order, each with a suggested label or None for off topic."""
    non_suspect_count = len(rows) - len(suggestions)
    table = {
        "id": rows["id"].tolist(),
        "label_score": [index / len(rows) for index in range(len(rows))],
        "label_suspect": [True] * len(suggestions) + [False] * non_suspect_count,
        "suggested_label": [*suggestions, *[None] * non_suspect_count],
        "problem": ["wrong class" if name else "off topic" for name in suggestions]
        + [None] * non_suspect_count,
        "audited_label": rows["label"].tolist(),
    }
    details = {"method": "planted", "model": "none", "rows": len(rows), "low": 0, "high": 1}
    details |= {"suspects": len(suggestions), "error_rate": len(suggestions) / len(rows)}
    dataset.store_attachment("audit", pa.table(table), details)


def create_image_dataset(path):
    """Row 0 is a test image, row 1 a mirrored one, rows 2 and 3 are suspects, and 4 is clear."""
    dataset = Dataset(path)
    tests = [draw_image("cat", f"test {index}") for index in range(3)]
    labels = ["cat"] * 5 + ["cat", "dog", "ship"] * 40
    contents = [draw_image(label, f"row {index}") for index, label in enumerate(labels)]
    contents[:2] = tests[0], edit_image(tests[1], 0)
    keywords = [{"cat": "tabby", "dog": "puppy", "ship": "ferry"}[label] for label in labels]
    keywords[7] = keywords[10] = "liner"
    rows = add_rows(dataset, contents, labels, keywords)
    record_check(
        dataset, rows, tests, [(3, 2, 0.6), (1, 1, 0.95), (0, 0, 1.0), (2, 2, 0.7), (4, 2, 0.2)]
    )
    attach_audit(dataset, rows.iloc[5:], ["dog", "ship", None, "dog", "cat", "cat"])
    return dataset


def create_text_dataset(path):
    """Every class, keyword and text could be interpreted as HTML or by a spreadsheet."""
    dataset = Dataset(path)
    contents = [f"{name} is row {index}" for index, name in enumerate(SPECIAL_NAMES * 2)]
    rows = add_rows(dataset, contents, SPECIAL_NAMES * 2, SPECIAL_NAMES[::-1] * 2)
    record_check(dataset, rows, [f"{MARKUP} was row 8"], [(8, 0, 0.8)])
    attach_audit(dataset, rows, [MARKUP, "007"])
    return dataset


def read_column(dataset, name):
    """A manifest column, by row number."""
    rows = Dataset(dataset.path).snapshot().table.to_pylist()
    return {int(row["source_id"]): row[name] for row in rows}
