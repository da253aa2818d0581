"""The owner of a dataset's test sets: which are watched, which is the default, and their checks."""

from candidate_data.test_sets.check_list import record_check
from candidate_data.test_sets.checking import CheckUpdate
from candidate_data.test_sets.default import load_default_test_set
from candidate_data.test_sets.manager import TestSetManager
from candidate_data.test_sets.upgrade import upgrade_checks

__all__ = [
    "CheckUpdate",
    "TestSetManager",
    "load_default_test_set",
    "record_check",
    "upgrade_checks",
]
