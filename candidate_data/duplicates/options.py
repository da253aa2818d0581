from typing import Annotated, Self

from candidate_data.options import LOWERCASE, DeviceOptions, option

NO_MODEL = "none"


class DetectorOptions(DeviceOptions):
    embed: Annotated[str, LOWERCASE] = option(
        "mobilenetv3-small", "The model that rescores image pairs.", "MODEL|none", min_length=1
    )
    exhaustive: bool = option(False, "Also store each test image's exact top 100 by l2 and SSIM.")
    suspect_at: float | None = option(
        None, "Hold back rows from this score. Default for images: 0.5.", gt=0, le=1
    )
    duplicate_at: float | None = option(
        None, "Report a duplicate from this score. Default for images: 0.9.", gt=0, le=1
    )

    def to_defaults(self) -> Self:
        """The same values, none marked as given, so that an existing check keeps its own."""
        return self.model_construct(**dict(self))
