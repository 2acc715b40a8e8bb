"""A user's method that fails unless its worker's images lie in Ray's object store."""

import sys
from pathlib import Path

from toy_method import Toy, being_checked


def mapping_of(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return line
    return ""


class Mapped(Toy):
    @classmethod
    def pretrain_key(cls, params):
        return {}

    def end_task(self, task):
        if being_checked():
            return
        trainer = sys._getframe(2).f_locals["self"]
        mapping = mapping_of(trainer.stream.dataset.x_train)
        assert "plasma" in mapping, mapping
