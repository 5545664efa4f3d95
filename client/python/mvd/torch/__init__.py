"""PyTorch modules whose weights and optimizer live in mvd, and averaging for the rest of a model.

bag = mvd.torch.EmbeddingBag(session.ensure("items", 100_000, 64, optimizer="adam"))
optimizer = mvd.torch.TableOptimizer(bag)
bag(ids).sum().backward()
optimizer.step()
"""

from ._dense import average_gradients, broadcast_parameters
from ._modules import Embedding, EmbeddingBag
from ._optimizer import TableOptimizer

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "TableOptimizer",
    "average_gradients",
    "broadcast_parameters",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
