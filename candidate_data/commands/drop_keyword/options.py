from candidate_data.options import REQUIRED, Options, Strings, argument, option


class DropKeywordOptions(Options):
    keywords: Strings = argument(
        "The keywords to drop.", "KEYWORD...", default=REQUIRED, kw_only=False, min_length=1
    )
    class_name: str | None = option(None, "Drop them in this class only.", "NAME", "--class")
    undo: bool = option(False, "Restore them.", None, "--undo")
