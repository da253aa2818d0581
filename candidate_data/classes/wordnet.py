"""The 1,000 ImageNet classes."""

import re
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

from candidate_data.dataset.schema import ClassSpec

LISTS_DIRECTORY = Path(__file__).parent / "lists"
WNID = re.compile(r"n\d{8}")


@cache
def load_imagenet_classes() -> dict[str, ClassSpec]:
    """By WordNet id, in class index order. The keywords are the lemmas.

    A class is named after its first lemma, plus its id where two would share a name (crane).
    """
    lemmas = tomllib.loads((LISTS_DIRECTORY / "wordnet.toml").read_text(encoding="utf-8"))
    names = {
        wnid: re.sub(r"[^a-z0-9]+", "_", words[0].lower().replace("'", ""))
        for wnid, words in lemmas.items()
    }
    name_counts = Counter(names.values())
    names |= {wnid: f"{name}_{wnid}" for wnid, name in names.items() if name_counts[name] > 1}
    return {wnid: ClassSpec(name, tuple(lemmas[wnid]), wnid) for wnid, name in names.items()}
