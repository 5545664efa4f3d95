"""What describes a table, and its form as the fields of an mvd_table_spec."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, TypeAlias, get_args

from . import _native
from ._arguments import code_of, whole_number
from ._errors import InvalidError

Kind: TypeAlias = Literal["matrix", "array", "keyed"]
Locking: TypeAlias = Literal["locked", "hogwild"]
Lifetime: TypeAlias = Literal["daemon", "job"]
Access: TypeAlias = Literal["write", "read", "pinned"]
KeyType: TypeAlias = Literal["int", "str"]
EvictBy: TypeAlias = Literal["lru", "lfu"]
Placement: TypeAlias = Literal["interleaved", "partitioned"] | int | None

KINDS: tuple[Kind, ...] = get_args(Kind)
LOCKINGS: tuple[Locking, ...] = get_args(Locking)
LIFETIMES: tuple[Lifetime, ...] = get_args(Lifetime)
KEY_TYPES: tuple[KeyType, ...] = get_args(KeyType)
EVICTIONS: tuple[EvictBy, ...] = get_args(EvictBy)
ACCESSES: tuple[Access, ...] = get_args(Access)

INIT_FIELDS = "init", "init_a", "init_b", "seed", "generator"
GENERATOR = 2  # of normal values, as a table that was given none describes it

# Of each optimizer. Some are one float64 for a whole row.
STATE_PARTS = {
    "sgd": (),
    "momentum": ("velocity",),
    "adagrad": ("sum",),
    "rowwise_adagrad": ("sum",),
    "adam": ("m", "v", "steps"),
    "ftrl": ("z", "n"),
    "dcasgd": ("backup",),
    "dcasgda": ("backup", "mean_square"),
    "": (),
}
STATE_OF_WHOLE_ROWS = {("adam", "steps"), ("rowwise_adagrad", "sum")}


@dataclass(frozen=True)
class Uniform:
    """Initial values from `low` up to, but not including, `high`. The seed is as for Normal."""

    low: float
    high: float
    seed: int | None = None


@dataclass(frozen=True)
class Normal:
    """Initial values from a normal distribution.

    The default seed comes from the table's name, so that two tables do not start the same.
    """

    mean: float
    deviation: float
    seed: int | None = None


@dataclass(frozen=True)
class Evict:
    """Lets a keyed table forget keys. A key is used by each write or step of its row.

    max_keys: with so many, or with no more room, a new key takes the place of another.
    by: "lru" takes one that was last used long ago, and "lfu" one that was used seldom.
    ttl: a key also goes so many seconds after its last use.
    """

    max_keys: int | None = None
    by: EvictBy = "lru"
    ttl: float | None = None


@dataclass(frozen=True, init=False, repr=False)
class Optimizer:
    """What `Table.step` applies, such as `Optimizer("adam", lr=0.01)`.

    With `workers`, each of that many has a state of its own. Write `lambda` as `lambda_`.
    """

    name: str
    workers: int
    _parameters: tuple[tuple[str, float], ...]

    def __init__(self, name: str, /, *, workers: int = 0, **parameters: float) -> None:
        listed = tuple(sorted(_parameters_of(parameters).items()))
        vars(self).update(name=name, workers=whole_number("workers", workers), _parameters=listed)

    @property
    def parameters(self) -> Mapping[str, float]:
        """Those that were given; for a table's optimizer, all that it has."""
        return MappingProxyType(dict(self._parameters))

    def __repr__(self) -> str:
        given = {**({"workers": self.workers} if self.workers else {}), **self.parameters}
        return f"Optimizer({self.name!r}{''.join(f', {k}={v}' for k, v in given.items())})"


def _parameters_of(given: Mapping[str, float]) -> dict[str, float]:
    for name, value in given.items():
        if not hasattr(value, "__float__"):
            raise TypeError(
                f"{name}={value!r} is no option, and an optimizer's parameter is a number"
            )
    return {name.removesuffix("_"): float(value) for name, value in given.items()}


def step_options(
    merge: bool, check_finite: bool, worker: int | None, parameters: Mapping[str, float]
) -> _native.StepOptions:
    return _native.StepOptions(
        _parameters_of(parameters), bool(merge), bool(check_finite), worker_of(worker)
    )


def worker_of(worker: int | None) -> int | None:
    return None if worker is None else whole_number("worker", worker, 31)


def init_fields(init: float | Uniform | Normal | None, name: str) -> dict[str, Any]:
    if init is None:
        return {"init": 0, "init_a": 0.0, "init_b": 0.0, "seed": 0, "generator": 0}
    if isinstance(init, Uniform):
        code, a, b, seed = 1, init.low, init.high, init.seed
    elif isinstance(init, Normal):
        code, a, b, seed = 2, init.mean, init.deviation, init.seed
    elif hasattr(init, "__float__") and not getattr(init, "ndim", 0):
        code, a, b, seed = 0, init, 0, int(init == 0)  # a seed tells zeros from no init
    else:
        raise TypeError(
            f"init must be a number, mvd.Uniform or mvd.Normal, not {type(init).__name__};"
            " Table.set stores given values"
        )
    seed = zlib.crc32(os.fsencode(name)) if seed is None else whole_number("seed", seed, 64)
    return {"init": code, "init_a": float(a), "init_b": float(b), "seed": seed, "generator": 0}


def optimizer_fields(given: Optimizer | str | None) -> dict[str, Any]:
    if not isinstance(given, Optimizer | str | None):
        raise TypeError(f"optimizer must be a name or an mvd.Optimizer, not {type(given).__name__}")
    rule = given if isinstance(given, Optimizer) else Optimizer(given or "")
    return {"optimizer": rule.name, "parameters": dict(rule.parameters), "workers": rule.workers}


def _evict_fields(given: Evict | None) -> dict[str, Any]:
    if given is None:
        return {"evict": 0, "max_keys": 0, "ttl": 0.0}
    if not isinstance(given, Evict):
        raise TypeError(f"evict must be an mvd.Evict, not {type(given).__name__}")
    if given.max_keys == 0 or given.ttl == 0:
        raise InvalidError("max_keys and ttl must be above 0; None sets no limit")
    return {
        "evict": 1 + code_of("by", given.by, EVICTIONS),
        "max_keys": whole_number("max_keys", given.max_keys or 0),
        "ttl": float(given.ttl or 0),
    }


def key_fields(
    key_type: KeyType = "int", evict: Evict | None = None, admit_after: int | None = None
) -> dict[str, Any]:
    return {
        "key_type": code_of("key_type", key_type, KEY_TYPES),
        "admit_after": whole_number("admit_after", admit_after or 0, 32),
        **_evict_fields(evict),
    }


def evict_of(fields: Mapping[str, Any]) -> Evict | None:
    if not fields["evict"]:
        return None
    return Evict(fields["max_keys"] or None, EVICTIONS[fields["evict"] - 1], fields["ttl"] or None)


def placement_fields(placement: Placement) -> dict[str, Any]:
    if placement is None:
        return {"placement": 0, "node": 0}
    if isinstance(placement, str):
        spread = code_of("placement", placement, ("interleaved", "partitioned"))
        return {"placement": (1, 3)[spread], "node": 0}
    return {"placement": 2, "node": whole_number("placement", placement, 32)}
