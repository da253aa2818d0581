"""A network that the user supplies: an `nn.Module`, a factory, or the import address of one."""

import copy
import hashlib
import pkgutil
import runpy
from typing import Any

import torch
from torch import nn

from candidate_data.errors import InputError
from candidate_data.methods import networks

ACCEPTED_FORMS = "an nn.Module, or a function that takes the number of classes and returns one"


def is_custom_model(model: object) -> bool:
    return model is not None and (not isinstance(model, str) or ":" in model)


def build_custom_network(model: object, class_count: int, seed: int) -> nn.Module:
    """A module is copied, so that a second run starts from the same weights."""

    def create_network(class_count: int) -> Any:
        definition = _import_object(model) if isinstance(model, str) else model
        if isinstance(definition, nn.Module):
            return copy.deepcopy(definition)
        return definition(class_count) if callable(definition) else definition

    network: object = networks.build_network(create_network, class_count, seed)
    if not isinstance(network, nn.Module):
        raise InputError(f"The model is a {type(network).__name__}. It must be {ACCEPTED_FORMS}.")
    return network


def _import_object(address: str) -> Any:
    location, _, name = address.rpartition(":")
    try:
        if location.endswith(".py"):
            return runpy.run_path(location)[name]
        return pkgutil.resolve_name(address)
    except (ImportError, AttributeError, KeyError, ValueError, FileNotFoundError) as error:
        raise InputError(
            f"Could not import the model {address} ({type(error).__name__}: {error}). "
            f"Give file.py:NAME or package.module:NAME, where NAME is {ACCEPTED_FORMS}."
        ) from error


def fingerprint_network(network: nn.Module) -> str:
    """Changes with the layers, their code, the initial weights and which of them are frozen."""
    digest = hashlib.sha256(repr(network).encode())
    for module in network.modules():
        code = type(module).forward.__code__
        numbers = [value for value in code.co_consts if isinstance(value, int | float)]
        digest.update(code.co_code + repr((code.co_names, numbers)).encode())
    for tensor in (*network.parameters(), *network.buffers()):
        digest.update(bytes([tensor.requires_grad]))
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:24]
