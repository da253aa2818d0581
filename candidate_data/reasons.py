"""Why a row is rejected or pending. The values are stored, so they never change."""

from enum import StrEnum

MAX_IMAGE_BYTES = 128 * 2**20  # A larger file is `TOO_LARGE`.


class Reason(StrEnum):
    # The content itself
    UNREADABLE = "unreadable"
    TRUNCATED = "truncated"
    TOO_LARGE = "too_large"
    MISSING = "missing"
    EMPTY_TEXT = "empty_text"
    # The download
    GONE = "gone"
    PLACEHOLDER = "placeholder"
    REFUSED = "refused"
    BAD_URL = "bad_url"
    PRIVATE_ADDRESS = "private_address"
    CHANGED = "changed"
    OPTED_OUT = "opted_out"
    # A filter of the collection
    WRONG_TAG = "wrong_tag"
    NO_DATE = "no_date"
    LICENSE = "license"
    KNOWN_DUPLICATE = "known_duplicate"
    # The `remove` command
    REMOVED = "removed"
    # A later import of the row's source
    REPLACED = "replaced"
    UNLISTED = "unlisted"
    # Pending
    NOT_DOWNLOADED = "not_downloaded"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    SERVER_ERROR = "server_error"
    THROTTLED = "throttled"


# These rows keep their content, and are restored when their source lists them again.
SUPERSEDED_REASONS = (Reason.REPLACED.value, Reason.UNLISTED.value)
