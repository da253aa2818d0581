from typing import Any

from candidate_data.options import Converted, Options, StrPath, argument

AuditName = Converted[int | StrPath | None, Any]


class CompareAuditsOptions(Options):
    before: AuditName = argument(
        "An audit's number, or a dataset for its latest. Default: the last but one.",
        "BEFORE",
        default=None,
        kw_only=False,
    )
    after: AuditName = argument("Default: the latest.", "AFTER", default=None, kw_only=False)
