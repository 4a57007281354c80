"""Arithmetic for a model's untrusted expressions: parsed, never executed, and bounded in time and size."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from nexus_temporal import tool

MAX_LENGTH = 500
MAX_DIGITS = 100

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_GRAMMAR = "use only numbers, parentheses and + - * / // % **, with no units or thousands separators"
_TOO_LARGE = f"a value has more than {MAX_DIGITS} digits"


@tool(effects="none", local=True)
def calculate(expression: str) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Numbers, parentheses and + - * / // % **, such as (16 - 3) * 2.5
    """
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than {MAX_LENGTH} characters")
    try:
        value = _evaluate(ast.parse(expression.strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError(_GRAMMAR) from None
    # 15 digits hide binary rounding, so that 0.1 + 0.2 is 0.3.
    return str(value) if isinstance(value, int) else f"{value + 0.0:.15g}"


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            value = number
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            a, b = _evaluate(left), _evaluate(right)
            if isinstance(op, ast.Pow) and a and b * math.log10(abs(a)) > MAX_DIGITS:
                raise ValueError(_TOO_LARGE)
            value = _OPERATORS[type(op)](a, b)
        case _:
            raise ValueError(_GRAMMAR)
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if abs(value) >= 10**MAX_DIGITS:
        raise ValueError(_TOO_LARGE)
    return value
