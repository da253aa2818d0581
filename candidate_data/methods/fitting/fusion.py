"""Rewrites a network to fuse each batch norm with the addition and the ReLU that follow it."""

import operator

import torch
from torch import Tensor, fx, nn

_ADDITIONS = (operator.add, operator.iadd)


class FusedBatchNorm(nn.Module):
    def __init__(self, norm: nn.BatchNorm2d, has_relu: bool) -> None:
        super().__init__()
        self.norm, self.has_relu = norm, has_relu

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Tensor:
        from candidate_data.methods.kernels.batch_norm import apply_batch_norm

        if residual is None or (residual.shape, residual.dtype) == (inputs.shape, inputs.dtype):
            return apply_batch_norm(self.norm, inputs, residual, self.has_relu)
        total = apply_batch_norm(self.norm, inputs, None, has_relu=False) + residual
        return total.relu() if self.has_relu else total


def _is_fusable(module: nn.Module) -> bool:
    return (
        type(module) is nn.BatchNorm2d
        and module.affine
        and module.running_var is not None
        and module.momentum is not None
        and module.running_var.dtype == torch.float32
    )


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, qualified_name: str) -> bool:
        return _is_fusable(module) or not any(map(_is_fusable, module.modules()))


def fuse_batch_norms(network: nn.Module, training: bool) -> nn.Module:
    """A module that shares the layers of `network`, valid only in the mode that `training` names.

    `network` must be static (`cuda_graphs.is_static`), because it is traced.
    """
    if not any(map(_is_fusable, network.modules())):
        return network
    fused = fx.GraphModule(network, _Tracer().trace(network.train(training)))
    norms = [node for node in fused.graph.nodes if _is_fusable(_get_module(fused, node))]
    for index, node in enumerate(norms):
        _fuse_node(fused, node, f"fused_batch_norm_{index}")
    fused.recompile()
    return fused


def _get_module(root: nn.Module, node: fx.Node | None) -> nn.Module:
    is_module = node is not None and node.op == "call_module"
    return root.get_submodule(str(node.target)) if node and is_module else nn.Identity()


def _get_only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _fuse_node(root: fx.GraphModule, norm: fx.Node, name: str) -> None:
    [inputs] = norm.all_input_nodes
    arguments, chain = [inputs], [norm]
    user = _get_only_user(norm)
    # The normalisation moves down to the addition, so nothing else may modify its input meanwhile.
    if user and user.target in _ADDITIONS and len(user.all_input_nodes) == 2:
        [residual] = [node for node in user.all_input_nodes if node is not norm]
        if len(inputs.users) == 1:
            arguments.append(residual)
            chain.append(user)
    position, user = chain[-1], _get_only_user(chain[-1])
    has_relu = type(_get_module(root, user)) is nn.ReLU
    if user and has_relu:
        chain.append(user)
    root.add_submodule(name, FusedBatchNorm(_get_module(root, norm), has_relu))  # type: ignore[arg-type]
    with root.graph.inserting_before(position):
        chain[-1].replace_all_uses_with(root.graph.call_module(name, tuple(arguments)))
    for node in reversed(chain):
        root.graph.erase_node(node)
