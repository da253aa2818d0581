"""From a SOURCE to its items."""

from candidate_data.readers.items import Columns, Contents, Item, Role
from candidate_data.readers.source import Source

__all__ = ["Columns", "Contents", "Item", "Role", "Source"]
