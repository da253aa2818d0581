"""Options for training. None means that the data and the device decide."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from candidate_data.methods.fitting.config import HOLDOUT_FRACTION, StopRule
from candidate_data.options import LOWERCASE, Converted, SeedOptions, StrPath, option

NO_EMBEDDING = "none"
OFFLINE_HINT = "To train with no download, add `--embed none`, or use `--recipe paper`."
# Paths, import addresses and hub names are case-sensitive.
FOLD_MODEL_NAME = BeforeValidator(
    lambda v: v.strip().lower() if isinstance(v, str) and not set(v) & set(":/\\") else v
)
# A name or an address; in Python also an `nn.Module`, or a function of the class count.
ModelSpec = Annotated[Converted[StrPath | Callable[..., Any] | None, Any], FOLD_MODEL_NAME]


class TrainingOptions(SeedOptions):
    model: ModelSpec = option(
        None,
        "resnet9, resnet18, resnet50, vgg16, densenet, pyramidnet, shake-shake, pnasnet or "
        "file.py:factory; with --pretrained, any timm name. Default: by the data and the device.",
        "MODEL",
    )
    pretrained: bool | None = option(
        None,
        "Fine-tune published weights. "
        "Default: on CUDA, unless --model, --recipe paper or --embed none is given.",
    )
    frozen: bool | None = option(
        None, "For text: train a linear head only. Default: on a CPU.", None, "--frozen/--fine-tune"
    )
    recipe: Annotated[Literal["robust", "paper"], LOWERCASE] = option(
        "robust", "The loss, optimiser and schedule."
    )
    embed: Annotated[str | None, FOLD_MODEL_NAME] = option(
        None, "The pretrained model that cleans labels; none downloads nothing.", "MODEL|none"
    )
    epochs: int | None = option(None, "The schedule is scaled to this length.", ge=1, le=10_000)
    stop: Annotated[StopRule | None, LOWERCASE] = option(
        None, "The stopping rule. Default: holdout, or clean-holdout with --clean."
    )
    holdout: float = option(HOLDOUT_FRACTION, "The fraction of rows to hold out.", gt=0, le=0.5)
    patience: int = option(10, "Epochs without improvement at the final learning rate.", ge=1)
    clean_threshold: float = option(0.95, "The accuracy at which clean-subset stops.", gt=0, le=1)
    oracle: bool = option(False, "Also record the test curve. It decides nothing.")
    batch_size: int | None = option(None, "Over all ranks. It scales the learning rate.", ge=2)
    learning_rate: float | None = option(None, "The peak learning rate.", gt=0)
    input_size: int | None = option(None, "In pixels a side, or tokens of text.", ge=8, le=1024)
    compile: bool | None = option(None, "Use torch.compile. Default: on CUDA, for long runs.")

    @model_validator(mode="after")
    def _check_recipe(self) -> Self:
        if self.recipe == "paper" and self.embed not in (None, NO_EMBEDDING):
            raise ValueError("--embed goes with --recipe robust; the paper's cleans no labels")
        return self

    @property
    def cleans_labels(self) -> bool:
        return self.recipe == "robust" and self.embed != NO_EMBEDDING
