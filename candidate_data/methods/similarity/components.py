"""Connected components of linked rows."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def label_components(groups: np.ndarray, links: np.ndarray) -> np.ndarray:
    """An (N,) number for each row, shared within (N,) `groups` and along (P, 2) `links` of rows."""
    group_count = int(groups.max(initial=-1)) + 1
    edges = tuple(groups[links].T)
    graph = coo_array((np.ones(len(links), bool), edges), shape=(group_count, group_count))
    components: np.ndarray = connected_components(graph, directed=False)[1]
    return components[groups]
