"""The optimiser of a `TrainingConfig`, in a form that a CUDA graph can capture."""

from typing import Any

import torch
from torch import Tensor, nn

from candidate_data.methods.fitting.config import TrainingConfig


class Optimizer:
    """A fused optimiser whose state exists from the start, with loss scaling for float16."""

    def __init__(
        self, network: nn.Module, config: TrainingConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        parameters_by_scale = _group_parameters(network, config.head_rate_scale)
        groups = [{"params": parameters} for parameters in parameters_by_scale.values()]
        self._scales, is_cuda = list(parameters_by_scale), device.type == "cuda"
        options: dict[str, Any] = {"lr": 0.0, "weight_decay": config.weight_decay, "fused": True}
        self._optimizer: torch.optim.Optimizer
        if config.optimizer == "adamw":
            self._optimizer = torch.optim.AdamW(groups, **options)
        else:
            is_nesterov = config.optimizer == "nesterov"
            self._optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=is_nesterov, **options)
        self._scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self._initialise_state()
        # A graph would freeze a Python number, so on CUDA the rates are tensors.
        self._rates = [torch.zeros((), device=device) for _ in groups] if is_cuda else None
        self.set_learning_rate(0)

    def _initialise_state(self) -> None:
        """A step at rate 0 allocates the state and leaves the weights unchanged."""
        for group in self._optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.zeros_like(parameter)
        self._optimizer.step()
        self.clear_gradients()
        for state in self._optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

    def set_learning_rate(self, rate: float) -> None:
        for index, group in enumerate(self._optimizer.param_groups):
            scaled = rate * self._scales[index]
            group["lr"] = self._rates[index].fill_(scaled) if self._rates else scaled

    def clear_gradients(self) -> None:
        self._optimizer.zero_grad()

    def accumulate_gradients(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def update_weights(self) -> None:
        # AdamW requires this flag during a capture, and warns about it at any other time.
        is_capturing = bool(self._rates) and torch.cuda.is_current_stream_capturing()
        for group in self._optimizer.param_groups:
            group["capturable"] = is_capturing
        self._scaler.step(self._optimizer)
        self._scaler.update()

    def get_state(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.set_learning_rate(0)


def _group_parameters(network: nn.Module, head_scale: float) -> dict[float, list[nn.Parameter]]:
    """The trainable parameters, by the factor that multiplies their learning rate."""
    head: Any = network.get_classifier() if head_scale != 1 else nn.Identity()  # type: ignore[operator]
    head_parameters = set(nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters())
    groups: dict[float, list[nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            scale = head_scale if parameter in head_parameters else 1
            groups.setdefault(scale, []).append(parameter)
    return groups
