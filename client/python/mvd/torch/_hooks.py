"""Has torch.optim's optimizers step tables in mvd, and pass their weights by."""

import weakref
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_pre_hooks, register_optimizer_step_pre_hook

from .._arrays import Array
from .._errors import InvalidError
from .._group import Group
from .._table import Table
from ._gradient import SUM, Batch, Piece, by_id
from ._optimizer import TableOptimizer
from ._rows import Rows
from ._rules import Rule, Translate, no_rule_for, translation_of
from ._state import bind, copy_keyed_state, cut_loose, is_bound, strays_of, unbind
from ._step import options_of, step_tables, uncompiled
from ._weight import Weight

# Steps for which a gradient may wait for a TableOptimizer that has never stepped.
_MOST_HELD = 100


def _weights_of(optimizer: Optimizer) -> list[tuple[Weight, dict[str, Any]]]:
    if isinstance(optimizer, TableOptimizer):
        return []
    groups = optimizer.param_groups
    return [(each, group) for group in groups for each in group["params"] if type(each) is Weight]


def _steps_taken(state: dict[str, Any]) -> int:
    return int(state.get("step", state.get("momentum_buffer") is not None))


class _Step:
    """Of one optimizer's tables."""

    def __init__(self, optimizer: Optimizer, translate: Translate | None) -> None:
        self._optimizer, self._translate = optimizer, translate
        self._rules: dict[int, Rule] = {}  # by the weight's id, which is quicker to hash
        self._made: dict[tuple[int, int], Rule] = {}
        self._options: dict[int, object] = {}  # by the rule's id
        self._moving: dict[int, Array] = {}

    def run(self, weights: list[tuple[Weight, dict[str, Any]]]) -> None:
        left, stepped, scale = [], [], getattr(self._optimizer, "grad_scale", None)
        # GradScaler leaves both to a fused optimizer.
        if getattr(self._optimizer, "found_inf", None):
            return
        for weight, group in weights:
            if weight.requires_grad and not weight.rows.can_train:
                weight.rows.check_optimizer()
            if weight.gradient() is None:
                continue
            if self._is_left_to_another(weight, group):
                left.append(weight)
            else:
                self._rules[id(weight)] = self._rule_of(weight, group, scale)
                stepped.append(weight)
        if stepped:
            _check_untied(stepped)
            step_tables(stepped, self._all_features)
        for weight in stepped:
            self._count(weight)
        for weight in left:
            weight.held += (weight.own_gradient(),)
            weight.drop_gradient()

    def _is_left_to_another(self, weight: Weight, group: dict[str, Any]) -> bool:
        """A TableOptimizer that has the table steps it. If that has never stepped, and this one
        would take the same step, it may as well be taken now."""
        other = weight.claimant()
        if other is None:
            return False
        if other.has_stepped:
            return True
        if self._translate is not None and not group.get("amsgrad"):
            was_ours = weight.rows.stepped_by and weight.rows.stepped_by() is self._optimizer
            rule = self._translate(group, 1)
            if was_ours or (other.would_take(weight, rule.name, rule.parameters) and not rule.also):
                return False
        if len(weight.held) >= _MOST_HELD:
            raise InvalidError(
                f"table '{weight.rows.table.name}' is left to a TableOptimizer, which has not"
                f" stepped in {_MOST_HELD} steps of {type(self._optimizer).__name__}; call its step"
            )
        return True

    def _rule_of(self, weight: Weight, group: dict[str, Any], scale: Any) -> Rule:
        if self._translate is None:
            raise no_rule_for(self._optimizer)
        states = self._optimizer.state
        key = id(group), (_steps_taken(states.get(weight, {})) if states else 0) + 1
        if key not in self._made:
            if group.get("differentiable"):
                raise InvalidError("a table's step is not differentiable")
            rule = self._made[key] = self._translate(group, key[1])
            rule.parameters["grad_scale"] = (-1 if group.get("maximize") else 1) / float(scale or 1)
        return self._made[key]

    def _all_features(self, weights: list[Weight], group: Group | None) -> list[Any]:
        return [feature for weight in weights for feature in self._features_of(weight, group)]

    def _features_of(self, weight: Weight, group: Group | None) -> list[Any]:
        rule, rows = self._rules[id(weight)], weight.rows
        if rows.may_be_blank:
            rows.check_start()
        owner = rows.stepped_by and rows.stepped_by()
        if (
            owner is not self._optimizer
            or rows.table._fields["optimizer"] != rule.name
            or (rule.parts and not is_bound(self._optimizer.state[weight], rule.parts, rows))
        ):
            self._take_over(weight, rule, group)
        pieces = weight.own_gradient().pieces()
        if rule.also is not None:
            pieces = [*pieces, self._without_gradient(weight, rule, pieces)]
        if (options := self._options.get(id(rule))) is None:
            values = tuple(map(float, rule.parameters.values()))
            options = self._options[id(rule)] = options_of(tuple(rule.parameters), values)
        return [(rows.table._handle, *piece, options) for piece in pieces]

    def _take_over(self, weight: Weight, rule: Rule, group: Group | None) -> None:
        optimizer, rows = self._optimizer, weight.rows
        state = optimizer.state[weight] if rule.parts else {}
        listed = [id(each) for some in optimizer.param_groups for each in some["params"]]
        state.update(strays := strays_of(optimizer.state, listed.index(id(weight))))
        strays.clear()
        was_stepped = rows.stepped_by is not None
        if rows.is_private and rows.stepped_by is not None:
            owner, changes = rows.stepped_by(), rows.table._fields["optimizer"] != rule.name
            if owner is not None and (changes or owner is not optimizer):
                unbind(owner, rows)
            if changes or not is_bound(state, rule.parts, rows):
                cut_loose(rows, of_state=True)
            if group is not None:
                group.barrier()  # all have their copies of the state
        rows.require(rule.name, in_step=group is not None)
        is_loaded = _steps_taken(state) > 0
        if rule.parts and not is_loaded and not is_bound(state, rule.parts, rows):
            _start_afresh(rows, rule, resets=was_stepped and rows.is_private)
        if rule.parts:
            bind(state, rule.parts, rows, is_loaded=is_loaded)
            if not is_loaded and rule.name == "momentum":
                state["step"] = 0  # until the step has succeeded
        rows.stepped_by, rows.moving = weakref.ref(optimizer), None
        if copy_keyed_state not in optimizer._optimizer_state_dict_post_hooks.values():
            optimizer.register_state_dict_post_hook(copy_keyed_state)

    def _without_gradient(self, weight: Weight, rule: Rule, pieces: list[Piece]) -> Piece:
        """One bag of the rows that momentum or decay moves, with a gradient of zero."""
        rows = weight.rows
        ids = rows.moving
        if rule.also == "all" or ids is None:
            ids = rows.keys() if rows.is_keyed else np.arange(rows.count)
        if rule.also == "moving":
            if rows.moving is None:
                ids = ids[rows.read("velocity", ids).any(1).numpy()]
            elif rows.table.evict or rows.table.admit_after:
                ids = ids[rows.table.find(ids)[1]]  # or this would bring them in
            touched = [by_id(each, torch.from_numpy(each[0].matrix), 0)[0] for each in pieces]
            self._moving[id(weight)] = np.union1d(ids, np.concatenate(touched))
        zeros = np.zeros((1, rows.cols), rows.table.dtype)
        return Batch(ids, np.array([0, len(ids)]), None, zeros), (0, 0, SUM, None)

    def _count(self, weight: Weight) -> None:
        rule = self._rules[id(weight)]
        weight.rows.moving = self._moving.get(id(weight))
        if weight.claimant() is not None:
            weight.drop_gradient()
        if rule.name == "momentum":
            self._optimizer.state[weight].pop("step", None)
        elif rule.parts:
            state = self._optimizer.state[weight]
            is_sparse = isinstance(self._optimizer, torch.optim.SparseAdam)
            if "step" not in state:
                state["step"] = 0 if is_sparse else torch.zeros((), device="cpu")
            state["step"] += 1


def _check_untied(weights: list[Weight]) -> None:
    for weight in weights:
        if weight.assigned_from and any(each.rows is weight.assigned_from() for each in weights):
            raise InvalidError(
                "assigning one weight's data to another's copies the table, and does not tie the"
                " layers; assign the weight itself, or else a clone()"
            )


def _start_afresh(rows: Rows, rule: Rule, *, resets: bool) -> None:
    """Other processes may have stepped already, so only state that this one left is dropped."""

    def start(table: Table) -> None:
        if resets:
            table.reset_state()
        if rule.start > 0:
            table.set_state("sum", ..., np.maximum(table.get_state("sum"), rule.start))

    if rule.start > 0 and rows.is_keyed:
        raise InvalidError("a keyed table's new rows cannot have an initial_accumulator_value")
    if resets or rule.start > 0:
        rows.write(start)


def _hide(weights: list[tuple[Weight, dict[str, Any]]], is_hidden: bool) -> None:
    for weight, _ in weights:
        weight.is_hidden = is_hidden


def _step_tables_too(
    optimizer: Optimizer, weights: list[tuple[Weight, dict[str, Any]]], closure: Any
) -> Any:
    _hide(weights, False)
    loss = closure() if closure is not None else None
    _Step(optimizer, translation_of(optimizer)).run(weights)
    _hide(weights, True)
    return loss


@uncompiled
def _before_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
    if not (weights := _weights_of(optimizer)):
        return None
    # Before the user's hooks, which must see the gradients.
    hooks: Any = optimizer._optimizer_step_post_hooks
    if "mvd" not in hooks:
        hooks["mvd"] = _after_step
        hooks.move_to_end("mvd", last=False)
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    is_last = len(_global_optimizer_pre_hooks) == 1 and not optimizer._optimizer_step_pre_hooks
    if closure is None and (is_last or translation_of(optimizer) is None):
        _step_tables_too(optimizer, weights, None)
        return None
    # In the closure's place, it comes after the backward pass and before any dense weight moves.
    _hide(weights, False)
    step = partial(uncompiled(_step_tables_too), optimizer, weights, closure)
    if len(args) > 1:
        return (args[0], step, *args[2:]), kwargs
    return args, {**kwargs, "closure": step}


@uncompiled
def _after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    _hide(_weights_of(optimizer), False)


def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
