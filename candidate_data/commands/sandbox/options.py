from candidate_data.options import OptionalPath, Strings, argument, option
from candidate_data.settings import PipelineOptions


class SandboxOptions(PipelineOptions):
    table: OptionalPath = argument(
        "The images to serve. Default: drawn images.", "SOURCE", default=None, kw_only=False
    )
    keyword_column: str | None = option(None, "Default: keyword, else the label.", "COLUMN")
    port: int = option(0, "The port of the server; 0 takes any free one.", ge=0, le=65535)
    photos: int = option(4000, "The number of images to draw.", gt=0, le=5_000_000)
    test_images: int = option(500, "The size of the drawn test set.", gt=0, le=100_000)
    seed: int = option(0, "The random seed of the drawn images.")
    test_out: OptionalPath = option(None, "Write the test set as class directories.", "DIR")
    cifar_out: OptionalPath = option(None, "Write it as CIFAR-10.1's two .npy files.", "DIR")
    faults: Strings = option((), "Simulate this fault, or `all`.", "NAME[=VALUE]", "--fault")
    certificate: OptionalPath = option(None, "Serve HTTPS with this key and certificate.", "PEM")
