"""A stand-in for a GPU, on the CPU. It shows that our logic is right, and nothing about CUDA itself.

Tensors "on the GPU" are CPU tensors that report the device cpu:0. As on CUDA, they do not mix with the
host's. A graph is a tape of operations, which a replay runs again on the same memory, without any Python.
"""

import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from instaparam_core import gpu
from instaparam_core.errors import is_users_file
from instaparam_core.training.capture import python_state, trace

DEVICE, HOST = torch.device("cpu", 0), torch.device("cpu")
NAME = "Stand-in GPU"
card = SimpleNamespace()
"""Its free memory and a run's, whether it has failed, and counts of captures and replays."""
_ON_THE_GPU = set()
"""Its storages. An attribute on each would not do, since torch 2.9 may drop those as garbage is collected."""


def _is_dense(value):
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta


def _on_gpu(tensor):
    return _is_dense(tensor) and StorageWeakRef(tensor.untyped_storage()) in _ON_THE_GPU


def _marked(result):
    for tensor in filter(_is_dense, tree_leaves(result)):
        _ON_THE_GPU.add(StorageWeakRef(tensor.untyped_storage()))
    return result


class _TwoDevices(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        tensors = [each for each in tree_leaves([args, kwargs]) if isinstance(each, Tensor)]
        held = any(map(_on_gpu, tensors))
        # torch's own machinery asks C++ for a tensor's device, and must find Python in agreement.
        caller = sys._getframe(1).f_code.co_filename
        if "/torch/optim/" in caller or "/torch/serialization" in caller or name in ("__deepcopy__",):
            return _marked(func(*args, **kwargs)) if held else func(*args, **kwargs)
        if func == Tensor.device.__get__ and held:
            return DEVICE
        if func == Tensor.is_cpu.__get__ and held:
            return False
        if name in ("view_as", "expand_as", "reshape_as"):
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(func, args, kwargs)
        if name in ("numpy", "__array__") and held:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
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
        if name == "copy_" and _on_gpu(args[0]) != _on_gpu(args[1]):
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


class _Tape(TorchDispatchMode):
    """CUDA runs nothing while it captures. So the tape undoes what it ran, and leaves junk as results."""

    def __init__(self):
        super().__init__()
        self.operations, self._before, self._made = [], {}, {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in func.tags or func is torch.ops.aten.nonzero.default:
            raise RuntimeError("called a synchronizing CUDA operation")
        given = {_address(t): t for t in filter(_is_dense, tree_leaves([args, kwargs]))}
        for address in given.keys() - self._made.keys() - self._before.keys():
            storage = given[address].untyped_storage()
            self._before[address] = storage, storage.clone()
        recorded = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        new = {
            place: tensor.detach()
            for place, tensor in enumerate(tree_leaves(result))
            if _is_dense(tensor) and _address(tensor) not in given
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
    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._tape, self._generator = _Tape(), torch.get_rng_state()
        self._tape.__enter__()

    def capture_end(self):
        self._tape.__exit__(None, None, None)
        with torch._C.DisableTorchFunction():
            self._tape.undo()
        torch.set_rng_state(self._generator)
        card.captures += 1

    def pool(self):
        return (0, 1)

    def replay(self):
        card.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, new in self._tape.operations:
                results = func(*args, **kwargs)
                results = results if isinstance(results, tuple | list) else [results]
                for place, tensor in new.items():
                    tensor.copy_(results[place])


class _Stream:
    cuda_stream = 7

    def __init__(self):
        self._busy = False

    def query(self):
        """It is busy every other time, so that runs do wait."""
        self._busy = not self._busy
        return not self._busy


def _is_users_file(file):
    return file != __file__ and is_users_file(file)


def _synchronize():
    if card.failed:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


@contextmanager
def stand_in_gpu(cards=1):
    _ON_THE_GPU.clear()
    vars(card).update(free_bytes=2**34, run_bytes=2**27, failed=False, captures=0, replays=0)
    stream, generator = _Stream(), mock.Mock()
    cuda = {
        "CUDAGraph": Graph,
        "Stream": _Stream,
        "stream": lambda _: ExitStack(),
        "current_stream": lambda: stream,
        "current_device": lambda: 0,
        "default_generators": [
            SimpleNamespace(graphsafe_get_state=lambda: generator, graphsafe_set_state=id)
        ],
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
        "set_sync_debug_mode": id,
        "synchronize": _synchronize,
        "empty_cache": lambda: None,
        "device_count": lambda: cards,
        "get_device_name": lambda _=None: NAME,
        "mem_get_info": lambda: (card.free_bytes, 2**34),
        "memory_snapshot": lambda: [
            {"stream": 7, "total_size": card.run_bytes},
            {"stream": 8, "total_size": 1},
        ],
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(torch.version, "cuda", None),  # which leaves out the check of NVIDIA's driver
        mock.patch.object(gpu, "DEVICE", DEVICE),
        mock.patch.object(trace, "is_users_file", _is_users_file),
        mock.patch.object(python_state, "is_users_file", _is_users_file),
        mock.patch("sweep.runner.machine.can_use_cuda", return_value=True),
        _TwoDevices(),
    ):
        yield card
