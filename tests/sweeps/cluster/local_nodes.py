"""A provider for Ray's autoscaler that starts nodes as processes on the head. It is copied there."""

import uuid
from unittest import mock

from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """Gives each node its own folder for a job's code, as a machine of its own would.

    A node that joins deletes that folder and unpacks it again, even while another imports from it.
    """

    def _create_node_with_resources_and_labels(self, *arguments):
        with mock.patch.object(ray_constants, "DEFAULT_RUNTIME_ENV_DIR_NAME", f"code-{uuid.uuid4().hex}"):
            super()._create_node_with_resources_and_labels(*arguments)
