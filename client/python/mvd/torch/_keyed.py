"""The state dict of a module whose table is keyed."""

import numpy as np
import torch
from torch import Tensor

from .. import _spec
from .._arrays import Array
from .._errors import InvalidError
from .._table import Table
from ._rows import Rows, fill_keys, loaded_keys, saved_keys
from ._strings import as_bytes, from_bytes


def keyed_state(rows: Rows) -> dict[str, Tensor]:
    keys = rows.keys()
    values, is_there = rows.use(lambda table: table.find(keys))
    if not is_there.all():  # they were evicted meanwhile
        keys, values = keys[is_there], values[is_there]
    state = {"weight": torch.from_numpy(values), "keys": saved_keys(keys)}
    if rows.is_private:  # so that the keys which are yet to come start the same
        state["init"] = as_bytes({name: rows.table._fields[name] for name in _spec.INIT_FIELDS})
    return state


def _without(keys: Array, others: Array) -> Array:
    if keys.dtype != object:
        return np.setdiff1d(keys, others)
    return np.array(list(set(keys).difference(others)), object)  # NumPy would compare all pairs


def load_keyed(
    rows: Rows,
    state: dict[str, Tensor],
    prefix: str,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    names = [prefix + "weight", prefix + "keys", prefix + "init"]
    unexpected += [name for name in state if name.startswith(prefix) and name not in names]
    if absent := [name for name in names[:2] if name not in state]:
        missing += absent
        return
    values, keys = state[names[0]], loaded_keys(rows.table, state[names[1]])
    room = getattr(rows.table.evict, "max_keys", None) or rows.table.shape[0]
    if values.shape != (len(keys), rows.cols) or 0 < room < len(keys):
        errors.append(f"{names[0]} of shape {tuple(values.shape)} is not for {rows.table!r}")
        return
    if names[2] in state:
        init = from_bytes(state[names[2]], "initial values")
        rows.change_init({name: init[name] for name in _spec.INIT_FIELDS}, keeps_keys=True)

    def replace(table: Table) -> None:
        if table.stored_dtype == "float16" and (values.half().isinf() & values.isfinite()).any():
            raise InvalidError(f"{names[0]} has values that are too large for {table!r}")
        table.erase(_without(rows.keys(), keys))
        fill_keys(table, keys, values)

    rows.write(replace)
