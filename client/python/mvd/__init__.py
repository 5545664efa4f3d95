"""A shared-memory parameter server: tables that the processes of a job read and train together.

    session = mvd.connect()
    table = session.ensure("weights", rows=100_000, cols=64)
    table.add([42, 7], 1.0)
    rows = table.get([42, 7])

`mvd.torch` has PyTorch modules whose weights are tables.
"""

from ._errors import (
    BadFileError,
    CancelledError,
    ConflictError,
    Error,
    ExistsError,
    FullError,
    InvalidError,
    LimitError,
    MismatchError,
    NoMemoryError,
    NotFoundError,
    PeerDiedError,
    ReadOnlyError,
    StaleError,
    SystemCallError,
    TimeoutError,
    UnavailableError,
)
from ._files import checkpoint, load, read_sparse, restore, save, write_sparse
from ._functions import Rows, get_columns, reduce_each_row, reduce_rows, transform_rows, update_rows
from ._group import Clock, Group, Snapshot
from ._model import Model
from ._native import VERSION as __version__
from ._pool import pool, pool_step
from ._products import add_product, multiply, step_product
from ._search import top_k
from ._session import ObjectInfo, Session, Transaction, connect
from ._sparse import Sparse
from ._spec import Evict, Normal, Optimizer, Uniform
from ._table import Table

__all__ = [
    "BadFileError",
    "CancelledError",
    "Clock",
    "ConflictError",
    "Error",
    "Evict",
    "ExistsError",
    "FullError",
    "Group",
    "InvalidError",
    "LimitError",
    "MismatchError",
    "Model",
    "NoMemoryError",
    "Normal",
    "NotFoundError",
    "ObjectInfo",
    "Optimizer",
    "PeerDiedError",
    "ReadOnlyError",
    "Rows",
    "Session",
    "Snapshot",
    "Sparse",
    "StaleError",
    "SystemCallError",
    "Table",
    "TimeoutError",
    "Transaction",
    "UnavailableError",
    "Uniform",
    "__version__",
    "add_product",
    "checkpoint",
    "connect",
    "get_columns",
    "load",
    "multiply",
    "pool",
    "pool_step",
    "read_sparse",
    "reduce_each_row",
    "reduce_rows",
    "restore",
    "save",
    "step_product",
    "top_k",
    "transform_rows",
    "update_rows",
    "write_sparse",
]

# So that tracebacks and pickles name no private module.
for _name in set(__all__) - {"__version__"}:
    globals()[_name].__module__ = __name__
