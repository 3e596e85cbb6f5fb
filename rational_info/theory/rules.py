"""The registry of closed forms."""

import math
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args

Rule = TypeVar("Rule", bound=Callable[..., Any])
Types = type | UnionType

_rules: list[tuple[tuple[Types, ...], Callable[..., Any]]] = []


class NoExactRule(NotImplementedError):
    """No closed form is known for these distributions."""


def register_information(view: Types, updated: Types, initial: Types) -> Callable[[Rule], Rule]:
    """Decorate a function of (view, updated, initial) that gives I_r[q1‖q0] in nats for these types or unions.

    The most specific rule is tried first, and among equals the latest. A rule that returns NotImplemented passes
    to the next. Most rules are simpler to write with `register_cross_entropy`.
    """

    def register(rule: Rule) -> Rule:
        _rules.insert(0, ((view, updated, initial), rule))
        rules_for.cache_clear()
        return rule

    return register


def register_cross_entropy(view: Types, belief: Types) -> Callable[[Rule], Rule]:
    """Decorate a function of (view, belief) that gives −E_r log q in nats for these types or unions.

    That is I_r[1‖q], so by additivity it serves any pair of beliefs that each have such a rule.
    """

    def register(rule: Rule) -> Rule:
        @register_information(view, float, belief)
        def from_constant(view: Any, constant: float, belief: Any) -> Any:
            nats = rule(view, belief)
            return nats if constant == 1 or nats is NotImplemented else nats + math.log(constant)

        return rule

    return register


@cache
def rules_for(types: tuple[type, ...]) -> list[Callable[..., Any]]:
    matches = [(sum(map(_distance, types, wanted)), rule) for wanted, rule in _rules]
    return [rule for distance, rule in sorted(matches, key=lambda match: match[0]) if distance < math.inf]


def _distance(actual: type, wanted: Types) -> float:
    """How many steps up its ancestry `actual` meets one of the wanted types."""
    options = get_args(wanted) or (wanted,)
    return next((steps for steps, ancestor in enumerate(actual.__mro__) if ancestor in options), math.inf)
