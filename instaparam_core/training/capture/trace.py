"""Watches the torch operations of one step, for whatever a CUDA graph could not repeat."""

import inspect
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # the import that torch's manual gives

from instaparam_core import gpu
from instaparam_core.ownership import is_users_file
from instaparam_core.training.capture.obstacle import Line, Obstacle

_aten = torch.ops.aten
_PUTTING = {_aten.index_put_.default, _aten.index_put.default}
_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.memory_format)
_OUR_FOLDER = str(Path(__file__).parents[2])


class _Operation(NamedTuple):
    function: object
    arguments: list[object]
    """A tensor stands for where its memory came from, with its place and shape in that."""
    line: Line | None


class Trace(TorchDispatchMode):
    """`batch` has the tensors that the step is given."""

    supports_higher_order_operators = True

    def __init__(self, *batch: Tensor) -> None:
        super().__init__()
        self.obstacle: Obstacle | None = None
        self.wait: Obstacle | None = None
        """Where torch has waited for the GPU. An `obstacle` often says more about the same place."""
        self.state: dict[int, Tensor] = {}
        """By its address, all memory that the step has used and did not allocate, such as the weights."""
        self._caller = id(sys._getframe(1))  # noqa: SLF001 - public, despite its name
        self._device_type = batch[0].device.type
        self.operations: list[_Operation] = []
        self._made_by = {_address(tensor): -number for number, tensor in enumerate(batch, 1)}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        # Only in inference mode do operations arrive that may or may not give a view, such as `to`.
        if self.obstacle is None and (torch.is_inference_mode_enabled() or not _is_view(function)):
            arguments, results = _flat([*args, *(kwargs or {}).values()]), _tensors(_flat([result]))
            if _is_attention(function):  # outside a capture, it keeps its seed on the host
                arguments = [
                    each for each in arguments if not (isinstance(each, Tensor) and self._on_host(each))
                ]
            given = _tensors(arguments)
            if what := self._prevents_capture(function, arguments, given, results):
                self.obstacle = Obstacle(what, _present_line(self._caller))
            else:
                self._note(function, arguments, given, results)
        return result

    def note_wait(self) -> None:
        """For a wait inside one of torch's operations, as when `linalg.inv` checks its result."""
        self.wait = self.wait or Obstacle(
            "it calls a function that waits for the GPU", _present_line(self._caller)
        )

    def difference(self, earlier: "Trace") -> Obstacle | None:
        """Where this step has launched something else than the one before."""
        for ours, theirs in zip(self.operations, earlier.operations, strict=False):
            if ours.function != theirs.function:
                return Obstacle("it takes another course in each step", ours.line)
            if ours.arguments != theirs.arguments:
                return Obstacle(
                    "it uses a Python number that changes, or a tensor that each step replaces. Keep such "
                    "a value in a tensor, and update that in place",
                    ours.line,
                )
        same_length = len(self.operations) == len(earlier.operations)
        return None if same_length else Obstacle("it takes another course in each step", None)

    def _prevents_capture(
        self, function: Any, arguments: list[Any], given: list[Tensor], results: list[Tensor]
    ) -> str | None:
        tags = getattr(function, "tags", ())
        if any(tensor.layout != torch.strided for tensor in (*given, *results)):
            return "it uses a sparse tensor"
        if torch.Generator in map(type, arguments):
            return "it draws from a generator of its own, and not from torch's global one"
        if function is _aten.lift_fresh.default and given[0].ndim == 0 and self._on_host(given[0]):
            return None  # a Python number, wrapped. The operation that takes it is judged
        takes_numbers = torch.Tag.pointwise in tags or function is _aten.fill_.Tensor
        if function is _aten.lift_fresh.default or any(
            self._on_host(tensor) and (tensor.ndim or not takes_numbers) for tensor in given
        ):
            return "it takes values from the host. Put them on the device once, before the task's batches"
        if torch.Tag.data_dependent_output in tags or (
            given and results and all(map(self._on_host, results))
        ):
            return "it reads a tensor's values on the host, as .item(), .tolist() and `if tensor` do"
        if results and all(map(self._on_host, results)):
            return "it makes a tensor on the CPU. Give it device=self.device"
        if function is _aten.index.Tensor or function in _PUTTING:
            indices = given[1:-1] if function in _PUTTING else given[1:]
            by_mask = any(index.dtype == torch.bool for index in indices)
        else:
            by_mask = torch.Tag.dynamic_output_shape in tags
        return "a tensor's shape depends on values, as in x[mask]. Use torch.where" if by_mask else None

    def _on_host(self, tensor: Tensor) -> bool:
        return tensor.device.type != self._device_type and tensor.numel() > 0

    def _note(self, function: Any, arguments: list[Any], given: list[Tensor], results: list[Tensor]) -> None:
        self.operations.append(
            _Operation(function, list(map(self._described, arguments)), _present_line(self._caller))
        )
        new = set(map(_address, results)).difference(map(_address, given))
        self._made_by |= dict.fromkeys(new, len(self.operations))

    def _described(self, argument: Any) -> object:
        if not isinstance(argument, Tensor):
            return repr(argument) if isinstance(argument, _PLAIN) else type(argument)
        if self._on_host(argument):
            return repr(argument.item())
        address = _address(argument)
        if address not in self._made_by and address not in self.state:
            self.state |= whole_memory([argument])  # which also keeps the address from being used again
        origin = self._made_by.get(address, hex(address)) if argument.numel() else None
        return origin, argument.storage_offset(), argument.shape, argument.stride(), argument.dtype


def whole_memory(tensors: Iterable[Tensor]) -> dict[int, Tensor]:
    """By address, a flat tensor over all the memory that each of these is a view of."""
    return {
        _address(tensor): torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(
            tensor.untyped_storage()
        )
        for tensor in tensors
        if tensor.numel()
    }


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


@cache
def _is_view(function: Any) -> bool:
    """A view launches nothing, and shows in the operation that takes it. They are half of all operations."""
    return getattr(function, "is_view", False) and function is not _aten.lift_fresh.default


@cache
def _is_attention(function: Any) -> bool:
    return str(function).startswith("aten._scaled_dot_product_")


def _flat(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        found += _flat(value) if isinstance(value, list | tuple) else [value]
    return found


def _tensors(values: list[Any]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor)]


def _present_line(caller: int) -> Line | None:
    """The innermost of a user's code within the step, or else of a built-in method's."""
    ours = None
    frame: FrameType | None = inspect.currentframe()
    while frame and id(frame) != caller:
        file = frame.f_code.co_filename
        if is_users_file(file):
            return Line(file, frame.f_lineno)
        if ours is None and file not in (__file__, gpu.__file__) and file.startswith(_OUR_FOLDER):
            ours = Line(file, frame.f_lineno)
        frame = frame.f_back
    return ours
