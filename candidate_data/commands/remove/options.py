from collections.abc import Callable

from candidate_data.options import Options, Strings, callback, option


class RemoveOptions(Options):
    ids: Strings = option((), "The row with this id.", "ID", "--id")
    urls: Strings = option((), "The row with this image or page URL.", "URL", "--url")
    owners: Strings = option((), "All rows of this owner.", "NAME", "--owner")
    keywords: Strings = option((), "All rows that this keyword found.", "NAME", "--keyword")
    confirm: Callable[[str], None] | None = callback("Called before the removal; raise to cancel.")
