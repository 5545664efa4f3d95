"""PyTorch's embedding layers, with their weights and optimizer state in tables that ranks share.

bag = mvd.torch.EmbeddingBag(100_000, 64)  # in place of torch.nn.EmbeddingBag
optimizer = torch.optim.Adagrad(bag.parameters())
bag(ids).sum().backward()
optimizer.step()
"""

from . import _beside, _ddp, _hooks
from ._checkpoint import load_checkpoint, save_checkpoint
from ._collection import EmbeddingBagCollection
from ._modules import Embedding, EmbeddingBag
from ._optimizer import TableOptimizer
from ._ranks import average_gradients, broadcast_parameters

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "TableOptimizer",
    "average_gradients",
    "broadcast_parameters",
    "load_checkpoint",
    "save_checkpoint",
]

for _name in __all__:
    globals()[_name].__module__ = __name__

_beside.install()
_ddp.install()
_hooks.install()
