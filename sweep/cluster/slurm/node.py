"""What srun starts on each node: python -m sweep.cluster.slurm.node ORDER. It ends when its input does."""

import os
import sys
from contextlib import suppress

from pydantic import BaseModel

from sweep.process.signals import Interrupted, interruptible
from sweep.spec import Resources


class Order(BaseModel):
    """The token comes in the environment, which other users cannot read."""

    head_node: str
    """Slurm's name for it."""
    address: str
    resources: Resources
    store_bytes: int


def main(order: Order) -> None:
    if os.environ["SLURMD_NODENAME"] == order.head_node:
        return
    from sweep.runner import ray_internals
    from sweep.runner.daemons import own_daemons
    from sweep.runner.machine import our_share
    from sweep.runner.session import quiet_ray

    share = our_share(order.resources).within_memory(order.resources)
    with suppress(Interrupted), interruptible(), quiet_ray(), own_daemons() as folder:
        ray_internals.start_node(
            order.address,
            temp_dir=str(folder),
            num_cpus=share.cpus,
            num_gpus=share.gpus,
            object_store_memory=order.store_bytes,
        )
        sys.stdin.read()


if __name__ == "__main__":
    main(Order.model_validate_json(sys.argv[1]))
