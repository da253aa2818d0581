"""Expected failures. Each message gives the cause and the next step."""


class CandidateDataError(Exception):
    """The command failed."""

    exit_code = 1


class InputError(CandidateDataError, ValueError):
    """The usage or the input is wrong; running it again unchanged will not help."""

    exit_code = 2
