import numpy as np
import pytest

from candidate_data.fake_flickr import Faults
from tests.commands.crawl.crawls import (
    START,
    get_crawl_flags,
    start_sandbox,
)

pytestmark = pytest.mark.usefixtures("short_backoffs")


def test_check_flickr_tests_each_assumption(cli):
    with start_sandbox(START + 3600 * np.arange(6000), [("German shepherd",)] * 6000) as sandbox:
        result = cli("check-flickr", *get_crawl_flags(sandbox), "--json").json
        assert all(assumption["holds"] for assumption in result["assumptions"])
        assert result["calls"] < 20
        sandbox.state.faults = Faults(widen_s=7200, wide_omits=0.1, autotags=0.1, opt_out=1)
        lines = cli("check-flickr", *get_crawl_flags(sandbox), expect=1).stdout.splitlines()
    failed = {line.split("  ")[0] for line in lines if "  yes" not in line}
    assert failed >= {
        "Windows are exact to the second",
        "A wide window omits nothing",
        "Every row carries the tag",
        "Images download, with no opt-out",
    }
