"""The meta-graphs and their controllers."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from instaparam_core.learner import StreamInfo
from instaparam_core.models.compact import compact_graph
from instaparam_core.models.controller import resnet_controller, small_controller
from instaparam_core.models.meta_graph import MetaGraph
from instaparam_core.models.paper import paper_graph
from instaparam_core.models.single import single_graph


class Model(NamedTuple):
    meta_graph: Callable[[StreamInfo, int, int], MetaGraph]
    """Takes the stream, the width and the modules in a layer."""
    controller_body: Callable[[tuple[int, int, int]], tuple[nn.Module, int]]
    """Takes the image shape; gives a network and the number of features that it puts out."""


MODELS = {
    "compact": Model(compact_graph, small_controller),
    "paper": Model(paper_graph, resnet_controller),
    "single": Model(single_graph, resnet_controller),
}
