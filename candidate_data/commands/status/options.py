from candidate_data.options import Options


class StatusOptions(Options):
    """`status` has no options."""
