"""Many embedding bags as one module."""

from collections.abc import Mapping
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn

from .._errors import InvalidError
from .._pool import check_feature_offsets
from ._lookup import anchor_for, look_up, look_up_by
from ._memory import kept_integers
from ._modules import Anchored, EmbeddingBag, needs_gradient, with_strings
from ._plan import hooks_of, plan_of, take_one_call
from ._strings import Keys

Features: TypeAlias = Mapping[str, Keys | tuple[Keys | None, ...]]


class EmbeddingBagCollection(Anchored, nn.ModuleDict):
    """Looks up all its `EmbeddingBag`s in one call. Features that share a table name one bag."""

    def __init__(self, bags: Mapping[str, EmbeddingBag]) -> None:
        super().__init__(bags)
        if len(self) == 0 or not all(isinstance(bag, EmbeddingBag) for bag in self.values()):
            raise TypeError("expected a dict of one or more mvd.torch.EmbeddingBag")
        self._anchor = anchor_for(self)

    def _members(self) -> list[EmbeddingBag]:
        return list(self._modules.values())  # type: ignore[arg-type]

    def _takes_one_call(self) -> bool:
        if torch.compiler.is_compiling():
            bags = self._members()
            return take_one_call(bags) and not any(hooks_of(bags))
        plan = plan_of(self)
        return plan.takes_one_call and not any(plan.hooks)

    def _look_up(self, ids: Tensor, offsets: Tensor, factors: Tensor | None) -> Tensor:
        """_takes_one_call() has just brought the plan up to date."""
        if torch.compiler.is_compiling() or self._plan is None:
            return look_up(self, self._members()[0].weight, ids, offsets, factors)
        return look_up_by(self._plan, self, ids, offsets, factors)

    def forward(
        self,
        ids: Keys | Features,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """Return a row for each example, in which the features lie side by side.

        ids: those of all features, one feature after another. `offsets` then has the start of each
            feature's bag of each example, and the end. Or a dict that has, for each feature, what
            its bag takes: a 2-D tensor, or a tuple of the arguments.
        """
        if isinstance(ids, Tensor):
            return self._of_ids(ids, offsets, per_sample_weights)
        if not hasattr(ids, "keys"):
            return with_strings(self._of_ids, ids, offsets, per_sample_weights)
        if offsets is not None or per_sample_weights is not None:
            raise InvalidError("a dict of features has their offsets and weights in it")
        return self._of_features(cast(Features, ids))

    def _of_ids(
        self, ids: Tensor, offsets: Tensor | None, per_sample_weights: Tensor | None
    ) -> Tensor:
        if ids.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise InvalidError("expected 1-D ids with 1-D offsets, or a dict of features")
        if per_sample_weights is not None and per_sample_weights.shape != ids.shape:
            raise InvalidError("per_sample_weights need the shape of the ids")
        if self._takes_one_call() and not needs_gradient(per_sample_weights):
            return self._look_up(ids, offsets, per_sample_weights)
        bags = self._members()
        if torch.compiler.is_exporting():
            raise TypeError("a lookup by offsets cannot be exported; pass a dict of features")
        ends = kept_integers(offsets, "offsets")
        check_feature_offsets(ends, len(ids), len(bags))
        count, pooled = (len(ends) - 1) // len(bags), []
        for number, bag in enumerate(bags):
            own = slice(ends[number * count], ends[(number + 1) * count])
            starts = offsets[number * count :][: count + bag.include_last_offset] - own.start
            factors = None if per_sample_weights is None else per_sample_weights[own]
            pooled.append(bag(ids[own], starts, factors))
        return torch.cat(pooled, 1)

    def _of_features(self, features: Features) -> Tensor:
        if set(features.keys()) != set(self.keys()):
            raise InvalidError(f"expected the features {list(self)}, not {list(features)}")
        bags = self._members()
        given: list[Any] = []
        for name in self.keys():
            each: Any = features[name]
            has_more = isinstance(each, tuple | list) and any(
                isinstance(x, Tensor) for x in each[:2]
            )
            given.append((*(each if has_more else [each]), None, None)[:3])
        is_plain = all(isinstance(own[0], Tensor) and own[2] is None for own in given)
        if not (is_plain and self._takes_one_call()):
            return torch.cat([bag(*own) for bag, own in zip(bags, given, strict=True)], 1)
        ids, ends, total = [], [], 0
        for bag, (own, offsets, _) in zip(bags, given, strict=True):
            bounds = bag._bounds(own, offsets, None)
            ids.append(own.reshape(-1))
            ends.append(bounds + total)
            total += own.numel()
        if any(each.shape != ends[0].shape for each in ends):
            raise InvalidError(f"the features differ in their bags: {[len(e) - 1 for e in ends]}")
        matrix = torch.stack(ends)
        if not torch.compiler.is_compiling() and not torch.equal(matrix[1:, 0], matrix[:-1, -1]):
            raise InvalidError("each feature's offsets must rise from 0 to its number of ids")
        joined = torch.cat([matrix[:, :-1].reshape(-1), matrix[-1, -1:]])
        return self._look_up(torch.cat(ids), joined, None)
