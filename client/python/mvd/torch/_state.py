"""An optimizer's state is in the table, and its `state` has tensors that are views of that.

So state dicts work as they are. Any other tensor there was loaded, and goes into the table.
"""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _spec
from .._errors import InvalidError
from .._table import Table
from ._private import PrivateRows, copy_state
from ._rows import Rows, loaded_keys, saved_keys, store
from ._tensor import Resizable, TableTensor, meta


def is_bound(state: Mapping[str, Any], parts: Mapping[str, str], rows: Rows) -> bool:
    """`parts` gives the table's name for each of the optimizer's."""
    for name in parts:
        view = state.get(name)
        if type(view) is not TableTensor or view.rows is not rows:
            return False
    return True


def strays_of(states: dict[Any, Any], number: int) -> dict[str, Any]:
    """torch.distributed.checkpoint loads what is no tensor to it under the number as a string."""
    strays: dict[str, Any] = states.get(str(number), {})
    return strays


def bind(state: dict[str, Any], parts: Mapping[str, str], rows: Rows, *, is_loaded: bool) -> None:
    keys = state.pop("keys", None)
    loaded = {
        part: state[name]
        for name, part in parts.items()
        if is_loaded and state.get(name) is not None and not is_bound(state, {name: part}, rows)
    }
    if loaded:
        rows.write(lambda table: _load(table, loaded, keys))
    table = rows.table
    for name, part in parts.items():
        if (table._fields["optimizer"], part) in _spec.STATE_OF_WHOLE_ROWS:
            state[name] = TableTensor(rows, part, 1, meta([rows.count], torch.float64))
        else:
            layout = meta([rows.count, rows.cols], getattr(torch, table.dtype.name))
            state[name] = TableTensor(rows, part, rows.cols, layout)


def _load(table: Table, parts: dict[str, Tensor], keys: Tensor | None) -> None:
    ids: Any = ...
    if table.kind == "keyed" and keys is None:
        ids = table.keys()
    elif keys is not None and table.key_type == "str":
        ids = loaded_keys(table, keys)
    elif keys is not None:
        ids = keys.to("cpu", torch.uint8).numpy().view(np.int64)[:, 0]
    count = table.shape[0] if ids is ... else len(ids)
    for part, values in parts.items():
        if len(values) != count or values.shape[1:] not in ((), table.shape[1:]):
            raise InvalidError(
                f"the optimizer's '{part}' of shape {tuple(values.shape)} is not for the {count}"
                f" rows of {table!r}; load the model's state dict that was saved with it"
            )
    for part, values in parts.items():
        plain = values.plain() if isinstance(values, TableTensor) else values.to_dense()
        store(table, part, ids, plain)


def cut_loose(rows: Rows, *, of_state: bool) -> None:
    """Where PyTorch would take new memory, the views that someone has kept move to a copy."""
    kept = [view for view in rows.views.values() if (view.part is not None) == of_state]
    if not kept:
        return
    copy = rows.use(lambda table: PrivateRows.copy_of(table, rows.has_own_rule))
    if of_state:
        copy_state(rows.table, copy.table)
    for view in kept:
        view.rows, copy.views[id(view)] = copy, rows.views.pop(id(view))


def unbind(optimizer: torch.optim.Optimizer, rows: Rows) -> None:
    """Before another optimizer takes the table."""
    for state in optimizer.state.values():
        if any(type(view) is TableTensor and view.rows is rows for view in state.values()):
            state.update(_copied(state))


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    views = {name: view for name, view in state.items() if type(view) is TableTensor}
    rows = next(iter(views.values())).rows
    if not rows.is_keyed:
        return {name: view.plain() for name, view in views.items()}
    keys = rows.keys()
    copies = {name: rows.read(view.part, keys) for name, view in views.items()}
    # As bytes, since loading casts all of the state to the weight's type.
    copies["keys"] = saved_keys(keys if keys.dtype == object else keys.view("u1").reshape(-1, 8))
    return {name: values.as_subclass(Resizable) for name, values in copies.items()}


copies_keyed_tables = ContextVar("copies_keyed_tables", default=True)


@contextlib.contextmanager
def leaving_out_keyed_tables() -> Iterator[None]:
    """Of state dicts, for whoever saves the tables themselves."""
    token = copies_keyed_tables.set(False)
    try:
        yield
    finally:
        copies_keyed_tables.reset(token)


def copy_keyed_state(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """A hook on state_dict(). A keyed table's rows have no places that a view could have."""
    for number, state in saved["state"].items() if copies_keyed_tables.get() else ():
        if any(type(view) is TableTensor and view.rows.is_keyed for view in state.values()):
            saved["state"][number] = {**state, **_copied(state)}
