from dataclasses import dataclass, field
from typing import Self

from candidate_data.fake_flickr import Sandbox
from candidate_data.results import Blocks, Result


@dataclass(frozen=True)
class RunningSandbox(Result):
    """It serves until the end of a `with` block, or until `server.close()`."""

    endpoint: str  # The Flickr endpoint.
    commons_endpoint: str
    photos: int
    checksums: dict[str, str]  # Of the files in `cifar_out`, for `[sources] checksums`.
    server: Sandbox = field(repr=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.close()

    def wait_until_stopped(self) -> None:
        self.server.wait_until_stopped()

    def render_blocks(self) -> Blocks:
        yield f"Serving {self.photos:,} photos until Ctrl-C. Crawl them with:"
        yield f"  candidate-data crawl --endpoint {self.endpoint} --calls-per-hour 3600000"
