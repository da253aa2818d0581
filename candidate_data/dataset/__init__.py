"""The files of a dataset, and the manifest that is derived from them."""

from candidate_data.dataset.cache import RowArray as RowArray
from candidate_data.dataset.catalog import Check as Check
from candidate_data.dataset.class_counts import ClassCount as ClassCount
from candidate_data.dataset.schema import MANIFEST_SCHEMA as MANIFEST_SCHEMA
from candidate_data.dataset.schema import PAIR_SCHEMA as PAIR_SCHEMA
from candidate_data.dataset.schema import ClassSpec as ClassSpec
from candidate_data.dataset.schema import Row as Row
from candidate_data.dataset.schema import compute_fingerprint as compute_fingerprint
from candidate_data.dataset.schema import compute_row_id as compute_row_id
from candidate_data.dataset.snapshot import Snapshot as Snapshot
from candidate_data.dataset.store import Dataset as Dataset
from candidate_data.dataset.verdicts import Verdict as Verdict
from candidate_data.dataset.writer import Writer as Writer
