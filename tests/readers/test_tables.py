import json
from pathlib import Path

import pandas as pd
import pytest

from candidate_data import Dataset, InputError, import_
from tests.samples import encode_image, make_image, read_column, write_images

CLEAN = "id,path,label\n007,img/a.png,NA\n8,img/b.png,=1+1\n"


@pytest.fixture(autouse=True)
def image_files(tmp_path):
    write_images(tmp_path, {"img/a.png": 0, "img/b.png": 1})


def import_text(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return import_(Dataset("d"), name, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        "My images, January\n\n" + CLEAN,
        f"Here it is:\n```csv\n{CLEAN}```\n\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("id,path,label", " ID ,Path,LABEL").replace("img/", "img\\"),
    ],
)
def test_csv_variants_give_the_same_rows(content):
    assert import_text(content).kept == 2
    assert read_column(Dataset("d"), "label") == {"007": "NA", "8": "=1+1"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("text,label\nhello, world,a\n", "line 2"),
        ('text,label\n"never closed,a\nnext,b\n', "quote"),
        ('text\tlabel\n"Best\tgood\nDull\tbad\nOn a 55"\tfair\n', "line 2: a quote opens"),
        ('text,label\n"Best,good\n\nDull,bad\nOn a 55",good\n', "spans 3 lines"),
        ('id,text\n1,x\n2,"Best\n3,On a 55"\n', "line 3: a quote opens"),
        ('path\n"img/a.png\nimg/b.png"\n', "a quote opens"),
        ("message,type\nHello,text\nSee this,link\n", "Line 2 names one"),
        ("message,type\n\nHello,text\n\nSee this,link\n", "no header row"),
        ("message\nHello\nText; label; date\nBye\n", "no header row"),
        ("img/a.png,cat\npath,label\nimg/b.png,dog\n", "no header row"),
        ("file,kind\na,b\n", "no header row"),
        ("id,label\n1,a\n", "needs its content"),
        ("path,label\n", "no rows"),
        (f"```\n{CLEAN}```\nAnything else?", "after its closing ```"),
        ("text,label\na,cat\nb,Cat \nc,cat", "only in spelling: 'cat' and 'Cat'"),
        ("text,label\na,sea lion\nb,sea_lion.", "only in spelling"),
    ],
)
def test_ambiguous_csv_is_refused_by_cause(content, message):
    with pytest.raises(InputError, match=message):
        import_text(content)
    assert not Dataset("d").exists


@pytest.mark.parametrize(("title", "has_warning"), [("Pets", False), ("Pets, January", True)])
def test_skipped_line_as_wide_as_a_row_is_reported(title, has_warning, caplog):
    assert import_text(f"{title}\n\npath,label\nimg/a.png,cat\n").kept == 1
    assert ("skipped the 2 lines above its header" in caplog.text) == has_warning


def test_file_named_a_thousand_times_is_one_row():
    result = import_text("path,keyword\n" + "img/a.png,x\n" * 999 + "img/a.png,y\n")
    assert (result.found, result.kept, result.repeats) == (1000, 1, 999)
    assert read_column(Dataset("d"), "keywords") == {"0": ["x", "y"]}


def test_missing_file_keeps_its_row():
    result = import_text("path,label\nimg/a.png,a\nimg/gone.png,a\n,a\n")
    assert (result.kept, result.reasons) == (1, {"missing": 2})


def test_file_that_appears_replaces_its_missing_row(tmp_path):
    table = "id,path,label\n1,img/a.png,a\n2,img/late.png,a\n3,img/b.png,a\n3,img/gone.png,a\n"
    assert import_text(table).rejected == 2
    write_images(tmp_path, {"img/late.png": 2})
    assert import_text(table).kept == 1
    import_(Dataset("fresh"), "t.csv")
    assert Dataset("d").to_pandas().to_csv() == Dataset("fresh").to_pandas().to_csv()
    assert len(Dataset("d").to_pandas()) == 4


def test_another_file_in_a_missing_files_line_does_not_replace_its_row():
    import_text("path,label\nimg/gone.png,a\nimg/a.png,a\n")
    import_text("path,label\nimg/b.png,a\n")
    missing = Dataset("d").to_pandas().query("reason == 'missing'")
    assert missing["title"].tolist() == ["gone.png"]


def test_separators_are_normalized_beside_punctuation_and_between_digits():
    for label in ("crane (bird)", "Crane_(bird)", "Boeing 737-300", "boeing_737_300", "1", "1.0"):
        import_text(f"id,text,label\n{label},{label},{label}\n")
    assert list(Dataset("d").snapshot().count_classes()) == ["crane (bird)", "Boeing 737-300", "1"]


def test_merged_spellings_give_the_clean_tables_rows_and_are_saved():
    content = "text,label\na,Cat\nb,cat\nc,cat\nd,CAT.\n"
    import_text(content, alike_labels="merge")
    assert import_text(content).up_to_date
    assert import_text(content + "e,Cat\nf,Cat\n", alike_labels="merge").kept == 2
    Path("t.csv").write_text("text,label\n" + "".join(f"{text},cat\n" for text in "abcdef"))
    import_(Dataset("clean"), "t.csv")
    assert Dataset("d").to_pandas().to_csv() == Dataset("clean").to_pandas().to_csv()


def test_labels_that_look_the_same_are_one_class():
    content = "text,label\na,cafe\u0301 noir\nb,café noir\nc,café noir \nd,café\xa0noir\n"
    import_text(content)
    assert set(read_column(Dataset("d"), "label").values()) == {"café noir"}
    assert import_text(content).up_to_date


def test_spellings_that_were_kept_apart_stay_apart():
    content = "text,label\ncorgi,Cardigan\nwool,cardigan\n"
    import_text(content, alike_labels="keep")
    assert import_text(content).up_to_date
    with pytest.raises(InputError, match="merge-classes"):
        import_text(content, alike_labels="merge")
    assert read_column(Dataset("d"), "label") == {"0": "Cardigan", "1": "cardigan"}


def test_signs_and_decimal_points_are_not_spelling():
    labels = ["-1", "1", "1.5", "15", "B", "B-"]
    for number, label in enumerate(labels):
        import_text(f"id,text,label\n{number},{number},{label}\n")
    assert list(read_column(Dataset("d"), "label").values()) == labels


def test_row_that_looks_like_a_header_is_a_row():
    assert import_text("text,label\nfirst,a\nimage|url|id|path,b\n").kept == 2


def test_a_text_that_lists_column_names_is_a_row():
    texts = ["Hello", "Text; label; date: the form has these fields", "text", "Bye"]
    import_text("\n".join(["text", *texts]))
    assert list(read_column(Dataset("d"), "text").values()) == texts


@pytest.mark.parametrize("separator", [",", "\t"])
def test_quoted_multiline_texts_are_single_rows(separator):
    texts = ["Hello, Bob\nBye", "Dear all,\nthanks, again\nAnn", 'May 5, 2020\n\n"Late"', "a\tb\nc"]
    table = pd.DataFrame({"text": texts, "label": [0, 1, 0, 1]})
    import_text(table.to_csv(index=False, sep=separator))
    assert list(read_column(Dataset("d"), "text").values()) == texts


def test_labels_under_another_heading_are_reported(cli):
    Path("t.csv").write_text("path,category\nimg/a.png,cat\n")
    assert "Not used: category" in cli("import", "t.csv").stderr
    cli("import", "t.csv", "--label-column", "category")
    assert Dataset().snapshot().count_classes()["cat"].usable == 1


def test_columns_and_split_of_a_parquet_table():
    pd.DataFrame(
        {
            "index": [5, 6, 7],
            "split": ["train", "test", "train"],
            "label": [0, 1, 1],
            "class_name": ["cat", "dog", "dog"],
            "Noisy": [9.0, 9.0, None],
            "image": [encode_image(make_image(n)) for n in range(3)],
        }
    ).to_parquet("t.parquet")
    import_(Dataset("a"), "t.parquet#split=train")
    assert read_column(Dataset("a"), "label") == {"5": "cat", "7": "dog"}
    for source in ("t.parquet", "t.parquet#split=test"):
        import_(Dataset("b"), source, label_column="noisy", classes="cifar10", name="mine")
    assert read_column(Dataset("b"), "label") == {"5": "truck", "6": "truck", "7": None}
    assert set(read_column(Dataset("b"), "source").values()) == {"mine"}
    with pytest.raises(InputError, match="Its splits are: test, train"):
        import_(Dataset("c"), "t.parquet#split=val")


def test_integer_label_past_the_class_list_is_named():
    with pytest.raises(InputError, match="label 26"):
        import_text("path,label\nimg/a.png,0\nimg/b.png,26\n", classes="cifar10")


def test_jsonl_text():
    records = [{"text": "two\nlines", "label": "a"}, {"text": " ", "label": "a"}, {"text": "x"}]
    result = import_text("\n\n".join(map(json.dumps, records)), "t.jsonl")
    assert (result.kept, result.reasons) == (2, {"empty_text": 1})
    assert read_column(Dataset("d"), "text")["0"] == "two\nlines"
    assert read_column(Dataset("d"), "excluded_because")["2"] == "unlabelled"


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("last_row", ["Fine", 'A 7" disc', '"Good, cheap"'])
def test_stray_quotes_in_a_single_column_name_their_lines(last_row, line_ending):
    lines = ["text", "First", '"Great film', "Too long", 'A screen of 15"', last_row, ""]
    Path("t.csv").write_bytes(line_ending.join(lines).encode())
    with pytest.raises(InputError, match=r"line 3: .* to line 5"):
        import_(Dataset("d"), "t.csv")


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["a\nb", "c", "d\ne"], {}),
        (["Dear Ann,\nthanks", "c"], {}),
        (['a "b"\nc', "d"], {}),
        (["a\n\nb", "c"], {}),
        (["a\nb", "c", "Good, cheap"], {}),
        (["a\nb", "c"], {"lineterminator": "\r\n"}),
        (["a\nb", "c"], {"quoting": 1}),
    ],
)
def test_multiline_texts_in_a_single_column_are_single_rows(texts, options):
    Path("t.csv").write_bytes(pd.DataFrame({"text": texts}).to_csv(index=False, **options).encode())
    import_(Dataset("d"), "t.csv")
    assert list(read_column(Dataset("d"), "text").values()) == texts


def test_commas_are_text_in_a_tsv_with_one_column():
    Path("t.tsv").write_text("text\nGood, cheap\nBad\n")
    import_(Dataset("d"), "t.tsv")
    assert list(read_column(Dataset("d"), "text").values()) == ["Good, cheap", "Bad"]
