from candidate_data.options import OptionalPath, Options, argument


class VerifyOptions(Options):
    path: OptionalPath = argument(
        "An export or another dataset. Default: the dataset.", "DIR", default=None, kw_only=False
    )
