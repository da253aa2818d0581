from candidate_data.options import REQUIRED, Options, Strings, argument, option


class MergeClassesOptions(Options):
    classes: Strings = argument(
        "The classes to merge.", "CLASS...", default=REQUIRED, kw_only=False, min_length=1
    )
    into: str | None = option(None, "The merged class. Default: the first.", "NAME")
    undo: bool = option(False, "Undo the merges of these classes, or into them.", None, "--undo")
