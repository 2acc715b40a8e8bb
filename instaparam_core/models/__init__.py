"""The networks. Each model comes as a plain backbone, and as a meta-graph with its controller."""

from collections.abc import Callable
from typing import NamedTuple

from instaparam_core.models import compact, paper, single
from instaparam_core.models.blocks import Backbone, ImageShape
from instaparam_core.models.controller import resnet_controller, small_controller
from instaparam_core.models.meta_graph import MetaGraph


class Model(NamedTuple):
    backbone: Callable[[ImageShape, int], Backbone]
    """Takes the image shape and the width. It is one path of the meta-graph: each layer's first module."""
    meta_graph: Callable[..., tuple[MetaGraph, int]]
    """Also takes the modules in a layer, and the options that its model has."""
    controller_body: Callable[[ImageShape], Backbone]


MODELS = {
    "compact": Model(compact.backbone, compact.meta_graph, small_controller),
    "paper": Model(paper.backbone, paper.meta_graph, resnet_controller),
    "single": Model(single.backbone, single.meta_graph, resnet_controller),
}
