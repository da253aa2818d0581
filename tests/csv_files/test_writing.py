import io

import pandas as pd
import pytest

from candidate_data.csv_files.writing import to_csv


def write_and_read(text):
    content = to_csv(pd.DataFrame({"source_id": [text]}))
    return pd.read_csv(io.BytesIO(content), dtype=str)["source_id"][0]


@pytest.mark.parametrize(
    "text", ["IMG_0001.jpg", "17", "007", "-1", "cat/0.png", "_a", "'a", "true"]
)
def test_ids_and_labels_are_written_unchanged(text):
    assert write_and_read(text) == text


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=A1", " =A1", "\uff1dA1"])
def test_formulas_stay_text(text):
    assert write_and_read(text) == f"'{text}"
