"""The example modules of CONTRIBUTING.md."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")
# The source code of each, by its path in the checkout.
EXAMPLE_MODULES = dict(re.findall(r"`(candidate_data/\S+\.py)`.*?```python\n(.*?)```", _PAGE, re.S))
