"""The names under which checked test sets are listed and forgotten."""

import re
from collections.abc import Sequence

from candidate_data.dataset.catalog import Check


def get_versioned_name(name: str, check: Check) -> str:
    """`NAME@hash`."""
    return f"{get_base_name(name)}@{check.test_hash[:8]}"


def index_checks_by_name(checks: Sequence[Check]) -> dict[str, Check]:
    """The check of each test set. A name that several checks have becomes `NAME@hash`."""
    return {
        get_versioned_name(test_set.name, check)
        if sum(any(t.name == test_set.name for t in other.test_sets) for other in checks) > 1
        else test_set.name: check
        for check in checks
        for test_set in check.test_sets
    }


def get_base_name(name: str) -> str:
    return re.sub(r"@[0-9a-f]{8}$", "", name)
