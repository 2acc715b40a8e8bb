"""A user's method that fails unless its worker's images lie in Ray's object store."""

import gc
from pathlib import Path

from toy_method import Toy, being_checked

from instaparam_core.data.dataset import Dataset


def mapping_of(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return line
    return ""


class Mapped(Toy):
    def end_task(self, task):
        if being_checked():
            return
        [mapping] = {mapping_of(found.x_train) for found in gc.get_objects() if type(found) is Dataset}
        assert "plasma" in mapping, mapping
