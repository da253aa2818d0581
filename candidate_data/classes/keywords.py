"""Normalization of labels, and of keywords for each source."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

from candidate_data.dataset.schema import ClassSpec

_MACHINE_TAG = re.compile(r"(\w+:\w+=)(.+)")


def normalize_label(label: str) -> str:
    """Without case or separators. But -1 is not 1, 1.5 is not 15, and B- is not B."""
    label = unicodedata.normalize("NFKC", label).casefold().strip()
    label = re.sub(r"^(-?\d+)\.0+$", r"\1", label)

    def replace_separator(separator: re.Match[str]) -> str:
        before, after = label[: separator.start()][-1:], label[separator.end() :][:1]
        if before.isdigit() and after.isdigit():
            return "." if separator[0] == "." else "_"
        is_sign = separator[0] == "-" and (not after or (not before and after.isdigit()))
        return "-" if is_sign else ""

    return re.sub(r"[\s_.-]+", replace_separator, label)


def to_flickr_tag(keyword: str) -> str:
    """Lower case, with accents but no spaces or punctuation: `germanshepherd`."""
    text = unicodedata.normalize("NFC", keyword.strip()).lower()
    prefix, value = machine.groups() if (machine := _MACHINE_TAG.fullmatch(text)) else ("", text)
    # Marks count as letters: in Thai or Hindi they are the vowels.
    return prefix + "".join(c for c in value if unicodedata.category(c)[0] in "LMN")


def to_tiny_images_word(keyword: str) -> str:
    return "_".join(keyword.lower().split())


def find_shared_keywords(
    classes: Iterable[ClassSpec], normalize: Callable[[str], str]
) -> dict[str, list[str]]:
    """The keywords that belong to several classes after `normalize`, with those classes."""
    classes_by_keyword = defaultdict(list)
    for spec in classes:
        for keyword in dict.fromkeys(map(normalize, spec.keywords)):
            classes_by_keyword[keyword].append(spec.name)
    return {keyword: names for keyword, names in classes_by_keyword.items() if len(names) > 1}


def warn_of_shared_keywords(classes: Iterable[ClassSpec], normalize: Callable[[str], str]) -> None:
    message = "The keyword %r is shared by %s. Its images get a row in each, marked label_conflict."
    for keyword, names in find_shared_keywords(classes, normalize).items():
        logging.getLogger(__name__).warning(message, keyword, " and ".join(names))
