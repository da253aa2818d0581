import time
from pathlib import Path

import numpy as np
import pandas as pd

from candidate_data import Dataset, import_, verify


def test_killed_import_resumes_to_the_uninterrupted_result(spawn):
    images = np.random.default_rng(0).integers(0, 256, (60_000, 4, 4, 3), dtype=np.uint8)
    np.savez("a.npz", images=images, labels=np.arange(len(images)) % 3)
    process = spawn("import", "a.npz", "-d", "killed")
    while not any(Path("killed/parts").glob("*.parquet")):
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()
    import_(Dataset("killed"), "a.npz")
    import_(Dataset("complete"), "a.npz")
    pd.testing.assert_frame_equal(Dataset("killed").to_pandas(), Dataset("complete").to_pandas())
    assert not verify(Dataset("killed")).damaged
