"""Licence names, and the --license filter."""

import re
from collections.abc import Iterable

from candidate_data.errors import InputError

# The index is Flickr's licence id.
FLICKR_LICENSES = (
    "All rights reserved",
    "CC BY-NC-SA 2.0",
    "CC BY-NC 2.0",
    "CC BY-NC-ND 2.0",
    "CC BY 2.0",
    "CC BY-SA 2.0",
    "CC BY-ND 2.0",
    "No known copyright restrictions",
    "US Government work",
    "CC0",
    "Public domain",
    "CC BY 4.0",
    "CC BY-SA 4.0",
    "CC BY-ND 4.0",
    "CC BY-NC 4.0",
    "CC BY-NC-SA 4.0",
    "CC BY-NC-ND 4.0",
)
_ALIASES = {"pd": "public-domain", "pdm": "public-domain", "public-domain-mark": "public-domain"}


def _slugify_name(name: str) -> str:
    slug = re.sub(r"[\s_-]+", "-", name.strip().lower())
    return _ALIASES.get(slug, f"cc-{slug}" if slug.startswith("by") else slug)


def _strip_version(slug: str) -> str:
    return re.sub(r"-\d.*", "", slug)


def parse_licenses(names: Iterable[str]) -> tuple[str, ...]:
    """Names such as `cc-by` or `CC BY-SA 4.0`, or Flickr's ids. Empty, or `all`, allows any."""
    families = sorted({_strip_version(_slugify_name(name)) for name in FLICKR_LICENSES})
    allowed_slugs = set()
    for name in (part.strip() for item in names for part in item.split(",") if part.strip()):
        if name.lower() == "all":
            return ()
        if name.isdecimal() and int(name) < len(FLICKR_LICENSES):
            name = FLICKR_LICENSES[int(name)]
        if _strip_version(_slugify_name(name)) not in families:
            raise InputError(
                f"There is no licence {name!r}. Give Flickr's ids (0 to 16), all, "
                f"or any of: {', '.join(families)}."
            )
        allowed_slugs.add(_slugify_name(name))
    return tuple(sorted(allowed_slugs))


def is_license_allowed(name: str | None, allowed_slugs: tuple[str, ...]) -> bool:
    """A slug without a version allows every version."""
    if not allowed_slugs:
        return True
    slug = _slugify_name(name or "")
    return slug in allowed_slugs or _strip_version(slug) in allowed_slugs
