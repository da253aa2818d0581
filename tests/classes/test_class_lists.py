from datetime import date
from pathlib import Path

import pytest

from candidate_data.classes import load_classes, to_flickr_tag
from candidate_data.classes.keywords import find_shared_keywords
from candidate_data.classes.wordnet import load_imagenet_classes
from candidate_data.errors import InputError


def load_keywords(name, text):
    Path(name).write_bytes(text.encode())
    return {spec.name: list(spec.keywords) for spec in load_classes(name).classes}


@pytest.mark.parametrize(
    ("name", "classes", "size"),
    [
        ("cifar10", 10, 32),
        ("CIFAR10-top25", 10, 32),
        ("imagenet100", 100, 256),
        ("imagenet135", 135, 256),
    ],
)
def test_built_in_lists_set_the_papers_dates_and_size(name, classes, size):
    class_list = load_classes(name)
    assert (len({spec.name for spec in class_list.classes}), class_list.size) == (classes, size)
    assert (class_list.since, class_list.until) == (date(2014, 7, 12), date(2019, 7, 12))


def test_cifar10_keywords():
    classes = load_classes("cifar10").classes
    assert len({keyword for spec in classes for keyword in spec.keywords}) == 402
    assert find_shared_keywords(classes, to_flickr_tag) == {"cruiser": ["automobile", "ship"]}
    assert {len(spec.keywords) for spec in load_classes("cifar10-top25").classes} == {25}


def test_imagenet_names_are_unique_and_in_class_index_order():
    classes = load_imagenet_classes()
    assert list(classes) == sorted(classes)
    assert len({spec.name for spec in classes.values()}) == 1000
    assert classes["n03126707"].name == "crane_n03126707"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", '[classes]\ncat = ["tabby", "tom cat"]\ndog = "pug"'),
        ("a.txt", '\ufeff[Classes]\r\ncat = "tabby, tom cat"\r\ndog = ["pug"]'),
        ("a.csv", "cat,tabby\ncat,tom cat\ndog,pug\n"),
        ("a.toml", '[classes]\rcat = ["tabby", "tom\xa0cat"]\rdog = "pug"'),
        ("a.csv", "cat, tabby, tom cat\ndog, pug"),
        (
            "A.CSV",
            "\ufeffMy classes;\r\n;\r\nClass;Keyword\r\ncat;tabby\r\n;\r\nCat ;tom cat\r\ndog;pug",
        ),
        ("a.tsv", "notes\tKeywords\tClass name\nx\ttabby, tom cat\tcat\n\tpug\tdog"),
        ("a.csv", 'class,keywords\ncat,"tabby; tom cat"\ndog,pug'),
        ("a.csv", "class,keyword\ncat,tabby,tom cat\ndog,pug\ncat,tabby"),
        ("a.csv", "sep=;\ncat;tabby;tom cat\ndog;pug"),
    ],
)
def test_file_variants_give_the_same_classes(name, text):
    assert load_keywords(name, text) == {"cat": ["tabby", "tom cat"], "dog": ["pug"]}


@pytest.mark.parametrize(
    "text",
    [
        "n01440764\nn01443537\n",
        "# fish\nN01440764 n01443537",
        "```text\nn01440764 n01443537\n```",
        "wnid\nn01440764\nn01443537",
        '["n01440764", "n01443537"]',
        "n01440764 tench, Tinca tinca\nn01443537 goldfish, Carassius auratus",
    ],
)
def test_wordnet_ids(text):
    expected = {"tench": ["tench", "Tinca tinca"], "goldfish": ["goldfish", "Carassius auratus"]}
    assert load_keywords("ids.txt", text) == expected


def test_a_thousand_ids_can_be_given_instead_of_a_file():
    assert load_classes(",".join(load_imagenet_classes())).classes == tuple(
        load_imagenet_classes().values()
    )


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("line", ["label,sticker,decal", "sticker,label,decal", "decal,label,tag"])
def test_a_row_with_heading_words_is_a_class(line, index):
    lines = ["poster,placard,bill"]
    lines.insert(index, line)
    expected = {name: keywords for name, *keywords in (line.split(",") for line in lines)}
    assert load_keywords("a.csv", "\n".join(lines)) == expected
    assert load_keywords("a.csv", "\n".join(["class,keyword", *lines])) == expected


def test_class_names_are_normalized_as_labels_are(caplog):
    classes = load_keywords("a.csv", "sea lion,seal\nSea_Lion,otary\nB,good\nB-,fair")
    assert classes == {"sea lion": ["seal", "otary"], "B": ["good"], "B-": ["fair"]}
    assert "reading the class 'Sea_Lion' as 'sea lion'" in caplog.text


def test_a_bare_name_is_its_own_keyword():
    assert load_keywords("names.txt", "cat\n\nsea lion\n") == {
        "cat": ["cat"],
        "sea lion": ["sea lion"],
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", "[classes]\ncat = [tabby]", "not valid TOML"),
        ("a.toml", 'cat = ["tabby"]', "cannot use 'cat'"),
        ("a.toml", '```toml\n[classes]\ncat = "tabby"\n```', "Markdown fence"),
        ("a.toml", "[classes]\ncat = \u201ctabby\u201d", "curly quotes"),
        ("a.toml", '[classes]\nCardigan = "corgi"\ncardigan = "wool"', "both 'Cardigan' and"),
        ("a.toml", '[classes]\nsea_lion = "a"\n"sea lion" = "b"', "both 'sea_lion' and"),
        ("a.toml", 'since = "July"\n[classes]\ncat = "tabby"', "'since'.* valid date"),
        ("a.csv", "class,keyword\n", "names no classes"),
        ("a.csv", "cat,tabby\n,tomcat", "'tomcat' has no class"),
        ("a.csv", "My classes\ncat,tabby\ndog,pug", "'My classes' has no keyword"),
        ("a.csv", "label,tag,sticker\nposter,placard,bill", "could be a header or a class"),
        ("a.csv", "cat,tabby\nclass,keyword\ndog,pug", "could be a header or a class"),
        ("a.csv", "class,colour\ncat,grey", "could be a header or a class"),
        ("a.csv", 'cat,"tabby\ndog,pug\ntv,55"', "line 1: a quote opens a cell"),
        ("a.txt", "n99999999", "not one of the 1,000 ImageNet classes"),
    ],
)
def test_bad_files_name_the_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        load_keywords(name, text)


@pytest.mark.parametrize(
    ("keyword", "tag"),
    [
        ("German Shepherd", "germanshepherd"),
        ("black & white", "blackwhite"),
        ("Ferte\u0301-Milon", "fertémilon"),
        ("-tabby_cat,dog", "tabbycatdog"),
        ("taxonomy:binomial=Felis catus", "taxonomy:binomial=feliscatus"),
    ],
)
def test_flickr_tags(keyword, tag):
    assert to_flickr_tag(keyword) == tag
