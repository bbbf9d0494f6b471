"""Taking back what a skipped step's forward passes did to a network."""

from collections.abc import Callable

from torch import nn


def remember_buffers(modules: list[nn.Module]) -> Callable[[], None]:
    """Return a function that gives these modules' own buffers their present values again."""
    # `_buffers` also lists those that are still None, and takes a tensor of another shape.
    saved = [
        {name: None if value is None else value.clone() for name, value in module._buffers.items()}
        for module in modules
    ]

    def restore() -> None:
        for module, buffers in zip(modules, saved, strict=True):
            module._buffers.update(buffers)

    return restore


def modules_with_buffers(network: nn.Module) -> list[nn.Module]:
    """List the modules that have buffers of their own."""
    return [module for module in network.modules() if module._buffers]
