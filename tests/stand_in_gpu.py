"""A stand-in for a GPU, on the CPU. It shows that our logic is right, and nothing about CUDA itself.

Tensors "on the GPU" are CPU tensors that report the device cpu:0. As on CUDA, they do not mix with the
host's. A graph is a tape of operations, which a replay runs again on the same memory, without any Python.
"""

import sys
import warnings
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from instaparam_core import gpu
from instaparam_core.ownership import is_users_file
from instaparam_core.training.capture import python_state, trace

DEVICE, HOST = torch.device("cpu", 0), torch.device("cpu")
NAME = "Stand-in GPU"
card = SimpleNamespace()
"""Its free memory and a run's, whether it has failed, its `refusal`, and counts of captures and replays."""
EXCLUSIVE, FULL = "CUDA error: CUDA-capable device(s) is/are busy or unavailable", "CUDA error: out of memory"
"""The refusals with which CUDA denies a process its context."""
_ON_THE_GPU = {}
"""Its storages by address, each with a weak reference that keeps the address from being used again.

An attribute on each storage would not do, since torch 2.9 may drop those as garbage is collected.
"""
_GET_DEVICE, _GET_IS_CPU = Tensor.device.__get__, Tensor.is_cpu.__get__
_GIVE_NO_TENSOR = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "layout", "requires_grad")),
    *(Tensor.numel, Tensor.dim, Tensor.size, Tensor.stride, Tensor.storage_offset, Tensor.untyped_storage),
    *(Tensor.__len__, Tensor.__hash__, Tensor.is_floating_point),
}
"""Most calls are of these, so passing them by saves much of a test's time."""


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _is_dense(tensor):
    return tensor.layout == torch.strided and not tensor.is_meta


def _on_gpu(tensor):
    return _is_dense(tensor) and tensor.untyped_storage()._cdata in _ON_THE_GPU


def _marked(result):
    for tensor in filter(_is_dense, _tensors([result])):
        if (storage := tensor.untyped_storage())._cdata not in _ON_THE_GPU:
            _ON_THE_GPU[storage._cdata] = StorageWeakRef(storage)
    return result


class _TwoDevices(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func in _GIVE_NO_TENSOR:
            return func(*args, **kwargs)
        tensors = _tensors([*args, *kwargs.values()])
        held = any(map(_on_gpu, tensors))
        # torch's own machinery asks C++ for a tensor's device, and must find Python in agreement.
        caller = sys._getframe(1).f_code.co_filename
        if "/torch/optim/" in caller or "/torch/serialization" in caller or name in ("__deepcopy__",):
            return _marked(func(*args, **kwargs)) if held else func(*args, **kwargs)
        if func == _GET_DEVICE and held:
            return DEVICE
        if func == _GET_IS_CPU and held:
            return False
        if name in ("view_as", "expand_as", "reshape_as"):
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(func, args, kwargs)
        if name in ("numpy", "__array__") and held:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "linalg_inv" and held:  # on CUDA it reads back whether the matrix was singular
            _debug_a_wait()
        if name == "tolist" and held:
            _wait_for_the_gpu()
        if held and name not in ("copy_", "__set__", "_has_compatible_shallow_copy_type", "set_"):
            indexing = name in ("__getitem__", "__setitem__") and _on_gpu(args[0])
            if strays := [t for t in tensors if t.ndim and t.numel() and not _on_gpu(t)]:
                if not indexing:
                    raise RuntimeError(
                        f"Expected all tensors to be on the same device, in {name}: {strays[0].shape}"
                    )
                _wait_for_the_gpu()
        if name == "copy_" and isinstance(args[1], Tensor) and _on_gpu(args[0]) != _on_gpu(args[1]):
            _wait_for_the_gpu()
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        asked = kwargs.get("device")
        return _marked(result) if (held if asked is None else torch.device(asked) == DEVICE) else result

    def _moved(self, func, args, kwargs):
        source, *others = args
        targets = [
            each for each in (*others, kwargs.get("device")) if isinstance(each, Tensor | str | torch.device)
        ]
        target = targets[0] if targets else HOST if func.__name__ == "cpu" else source
        to_gpu = _on_gpu(target) if isinstance(target, Tensor) else torch.device(target) == DEVICE
        others, kwargs = tree_map_only(torch.device, lambda _: HOST, (others, kwargs))
        result = func(source, *others, **kwargs)
        if to_gpu != _on_gpu(source):
            _wait_for_the_gpu()
            result = result.clone()
        return _marked(result) if to_gpu else result


def _wait_for_the_gpu():
    """For a copy between the devices. A trace and a tape see a read, which is as fatal."""
    torch.ops.aten._local_scalar_dense(_A_NUMBER)


_A_NUMBER = torch.zeros(())


def _debug_a_wait():
    """What `torch.cuda.set_sync_debug_mode` asks for."""
    if card.sync_debug_mode == "error":
        raise RuntimeError("called a synchronizing CUDA operation")
    if card.sync_debug_mode == "warn":
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


_WAITING = (torch.ops.aten.nonzero.default, torch.ops.aten._linalg_check_errors.default)


class _Tape(TorchDispatchMode):
    """CUDA runs nothing while it captures. So the tape undoes what it ran, and leaves junk as results."""

    def __init__(self):
        super().__init__()
        self.operations, self._before, self._made = [], {}, {}
        self.invalidated = self._has_drawn = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in func.tags or func in _WAITING:
            self.invalidated = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if torch.Tag.nondeterministic_seeded in func.tags and not self._has_drawn:
            # torch 2.14 sets up a graph's random numbers at its first draw, and waits for the default stream.
            self._has_drawn = True
            _debug_a_wait()
        given = {_address(t): t for t in filter(_is_dense, _tensors([*args, *(kwargs or {}).values()]))}
        for address in given.keys() - self._made.keys() - self._before.keys():
            storage = given[address].untyped_storage()
            self._before[address] = storage, storage.clone()
        recorded = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        new = {
            place: tensor.detach()
            for place, tensor in enumerate(result if isinstance(result, tuple | list) else [result])
            if isinstance(tensor, Tensor) and _is_dense(tensor) and _address(tensor) not in given
        }
        self._made |= {_address(tensor): tensor for tensor in new.values()}
        if func.namespace == "aten" and not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, *recorded, new))
        return result

    def undo(self):
        for storage, values in self._before.values():
            storage.copy_(values)
        for tensor in self._made.values():
            tensor.untyped_storage().fill_(255)
        self._before = {}


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


class Graph:
    def pool(self):
        return (0, 1)

    def replay(self):
        card.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, new in self.tape.operations:
                results = func(*args, **kwargs)
                results = results if isinstance(results, tuple | list) else [results]
                for place, tensor in new.items():
                    tensor.copy_(results[place])


@contextmanager
def _capturing(graph, pool=None, stream=None, capture_error_mode="global"):
    """As `torch.cuda.graph`."""
    if stream is _DEFAULT_STREAM:
        raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
    graph.tape, generator = _Tape(), torch.get_rng_state()
    try:
        with graph.tape:
            yield
    finally:
        with torch._C.DisableTorchFunction():
            graph.tape.undo()
        torch.set_rng_state(generator)
    if graph.tape.invalidated:
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
    card.captures += 1


_DEFAULT_STREAM = object()


def _is_users_file(file):
    return file != __file__ and is_users_file(file)


def _synchronize():
    if card.refusal:
        raise RuntimeError(card.refusal)
    if card.failed:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def _memory():
    _synchronize()
    return card.free_bytes, 2**34


@contextmanager
def stand_in_gpu(cards=1):
    _ON_THE_GPU.clear()
    vars(card).update(free_bytes=2**34, run_bytes=2**27, failed=False, refusal=None, captures=0, replays=0)
    vars(card).update(stream=_DEFAULT_STREAM, sync_debug_mode="default")
    cuda = {
        "CUDAGraph": Graph,
        "graph": _capturing,
        "stream": lambda stream: mock.patch.object(card, "stream", stream),
        "current_stream": lambda: card.stream,
        "current_device": lambda: 0,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        "get_sync_debug_mode": lambda: card.sync_debug_mode,
        "set_sync_debug_mode": partial(setattr, card, "sync_debug_mode"),
        "synchronize": _synchronize,
        "empty_cache": lambda: None,
        "device_count": lambda: cards,
        "get_device_name": lambda _=None: NAME,
        "mem_get_info": _memory,
        "max_memory_reserved": lambda: card.run_bytes,
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch.version, "cuda", None),  # which leaves out the check of NVIDIA's driver
        mock.patch.multiple(gpu, DEVICE=DEVICE, _side_stream=object),
        mock.patch.object(trace, "is_users_file", _is_users_file),
        mock.patch.object(python_state, "is_users_file", _is_users_file),
        mock.patch("sweep.runner.machine.can_use_cuda", return_value=True),
        _TwoDevices(),
    ):
        yield card
