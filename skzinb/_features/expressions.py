"""Evaluate the Python inside a formula. It sees the table's columns and the functions below, nothing else."""

import ast
import datetime
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from skzinb._core import Array
from skzinb._core.options import suggestion
from skzinb._features.limits import MAX_EXPRESSION_DEPTH
from skzinb._features.matching import recode
from skzinb._features.table import Table
from skzinb._features.values import Labels, refuse_rows

# What expressions learned, by identity: the shift and divisor of a center() or scale(), and an ordered column's levels.
Scalings = dict[str, tuple[Any, ...]]

# A name that needs no backticks, and what stands for a hidden one.
NAME, _KEY = r"(?:[\w.]|[^\x00-\x7f\s])+", r"_quoted_\d+_"

FUNCTIONS: dict[str, Callable[..., Any]] = {"I": lambda x: x} | {
    name: getattr(np, name)
    for name in "log log1p log2 log10 exp expm1 sqrt abs sin cos tanh floor ceil minimum maximum clip where".split()  # noqa: SIM905
}
SCALERS = ("center", "scale")
TERM_FUNCTIONS = ("C", "poly", "spline", "s", "te", "offset")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OUR_SPELLING = {
    "factor": "Write C(column).",
    "as_factor": "Write C(column).",
    "relevel": "Write C(column, reference='level').",
    **dict.fromkeys(("bs", "ns", "cr", "cs"), "Write spline(x, n_knots=4), or s(x) for a penalised curve."),
    "cc": "Write s(x, period=24).",
    "ifelse": "Write where(condition, a, b).",
}


def hide_quoted(text: str) -> tuple[str, dict[str, str]]:
    """Replace strings, and names that a parser would misread, by identifiers. Return the text, and what each hides."""
    keys: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        # Python would turn a micro sign in a name into a Greek mu.
        plain = match[1] is not None and match[1].isascii() and not re.search(_KEY, match[1])
        return match[0] if plain else keys.setdefault(match[0], f"_quoted_{len(keys)}_")

    masked = re.sub(rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|({NAME})""", hide, text)
    return masked, {key: hidden for hidden, key in keys.items()}


def restore(masked: str, hidden: dict[str, str]) -> str:
    """Put back what some of ``hide_quoted``'s identifiers hide."""
    return re.sub(_KEY, lambda key: hidden.get(key[0], key[0]), masked)


def _masked_tree(text: str) -> tuple[ast.expr, dict[str, str]]:
    masked, hidden = hide_quoted(text)
    names = {key: name for key, name in hidden.items() if name[0] not in "'\""}
    too_deep = f"An expression in the formula nests over {MAX_EXPRESSION_DEPTH} operations. Make it a column of X."
    try:
        tree = ast.parse(restore(masked, {key: hidden[key] for key in hidden.keys() - names}).strip(), mode="eval").body
    except SyntaxError:
        raise ValueError(f"Cannot read {text!r} in the formula. Put a column name with spaces in backticks.") from None
    except (MemoryError, RecursionError):
        raise ValueError(too_deep) from None
    nodes: list[ast.AST] = [tree]
    for _ in range(MAX_EXPRESSION_DEPTH):
        if not (nodes := [child for node in nodes for child in ast.iter_child_nodes(node)]):
            return tree, names
    raise ValueError(too_deep)


@lru_cache(maxsize=4096)
def parse(text: str) -> ast.expr:
    """Parse an expression, in which backticks quote a column's name."""
    tree, names = _masked_tree(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id).strip("`")
    return tree


def tidied(text: str) -> str:
    """Return an expression with Python's usual spaces and quotes."""
    tree, names = _masked_tree(text)
    return restore(ast.unparse(tree), names)


@lru_cache(maxsize=4096)
def identity(node: ast.expr) -> str:
    """Return a key that equal expressions share. Fitted models store it, so it is no ``ast.dump``."""
    return f"`{node.id}" if isinstance(node, ast.Name) else f"{ast.unparse(node)}{list(columns_in(node))}"


@lru_cache(maxsize=4096)
def function_name(node: ast.expr) -> str | None:
    """Return the name of the function that a node calls, if it is a call."""
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func)) if isinstance(node, ast.Call) else None


def column_name(node: ast.expr) -> str | None:
    """Return the column that a node looks up, if that is all it does. R's names may hold dots."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (head := column_name(node.value)) not in (None, "np", "numpy"):
        return f"{head}.{node.attr}"
    return None


def columns_in(node: Any) -> Iterator[str]:
    """Yield the columns that an expression reads."""
    if (name := column_name(node)) is not None:
        yield name
    elif not isinstance(node, ast.Attribute):
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from columns_in(child)


@lru_cache(maxsize=4096)
def scalers_in(node: ast.expr) -> list[ast.Call]:
    """Return the calls of center() and scale(), the innermost first."""
    return [call for call in ast.walk(node) if isinstance(call, ast.Call) and function_name(call) in SCALERS][::-1]


@lru_cache(maxsize=4096)
def comparisons_in(node: ast.expr) -> list[ast.Compare]:
    """Return the comparisons in an expression."""
    return [child for child in ast.walk(node) if isinstance(child, ast.Compare)]


def is_inequality(node: ast.Compare) -> bool:
    """Say whether a comparison depends on an order."""
    return not isinstance(node.ops[0], ast.Eq | ast.NotEq)


def numbers(node: ast.expr, table: Table, scalings: Scalings) -> Array:
    """Evaluate an expression to finite floats."""
    if (name := column_name(node)) is not None:
        return table.numbers(name)
    values = _values(node, table, scalings)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{ast.unparse(node)} gives text. Wrap it in C() to use it as a category.")
    cure = "Shift or recode the column, as in log(x + 1), or drop those rows."
    refuse_rows(~np.isfinite(values), ast.unparse(node), "is not finite (NaN or inf)", cure)
    return values.astype(float, copy=False)


def labels(node: ast.expr, table: Table, scalings: Scalings) -> Labels:
    """Evaluate an expression to codes."""
    if (name := column_name(node)) is not None:
        return table.labels(name)
    codes, levels = pd.factorize(_values(node, table, scalings))
    refuse_rows(codes < 0, ast.unparse(node), "is not a number (NaN)", "Recode the column or drop those rows.")
    return Labels(codes, levels.tolist())


def _values(node: ast.expr, table: Table, scalings: Scalings) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.broadcast_to(_evaluate(node, table, scalings), table.n_rows)
    except TypeError as error:
        raise ValueError(f"Cannot compute {ast.unparse(node)} in the formula: {error}") from None


def _ranks(node: ast.expr, order: tuple[Any, ...], table: Table, scalings: Scalings) -> Array:
    """Return the place of each row's value in the order of a category."""
    codes, levels = labels(node, table, scalings)
    if (ranks := recode(Labels(codes, levels), order)).min(initial=0) < 0:
        unknown = levels[codes[ranks.argmin()]]
        raise ValueError(
            f"{unknown!r} is not among the ordered levels that it is compared with. {suggestion(unknown, order)}"
        )
    return ranks


def _alike(level: Any, text: str) -> tuple[Any, Any]:
    """Return a value and a formula's text as two dates or two numbers if they are such, and otherwise as text."""
    with suppress(ValueError):
        if isinstance(level, datetime.date):
            return (moment := pd.Timestamp(level)), pd.Timestamp(text, tz=moment.tz)
        if type(level) is float or type(level) is int:
            return level, pd.to_numeric(text)
    return str(level), text


def _evaluate(node: ast.expr, table: Table, scalings: Scalings) -> Any:
    def value(child: ast.expr) -> Any:
        return _evaluate(child, table, scalings)

    def amount(child: ast.expr) -> Any:
        # Arithmetic counts True as 1; NumPy's would make True + True true.
        out = value(child)
        return out.astype(float) if getattr(out, "dtype", None) == np.bool_ else out

    if (name := column_name(node)) is not None:
        return table.numbers(name)
    match node:
        case ast.Constant(value=str() as text):
            return text
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Attribute(attr="pi"):
            return np.float64(np.pi)
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError(f"Write ** for a power, not ^, in {ast.unparse(node)}.")
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](amount(left), amount(right))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](amount(operand))
        case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            compare = _OPERATORS[type(op)]
            orders = [
                scalings[identity(side)] for side in (left, right) if column_name(side) and identity(side) in scalings
            ]
            if orders and is_inequality(node):
                return compare(*(_ranks(side, orders[0], table, scalings) for side in (left, right)))
            for side, other, turn in ((left, right, 1), (right, left, -1)):
                if isinstance(other, ast.Constant) and isinstance(other.value, str):
                    codes, levels = labels(side, table, scalings)
                    return np.array([compare(*_alike(level, other.value)[::turn]) for level in levels], bool)[codes]
            return compare(value(left), value(right))
        case ast.Call(args=[argument], keywords=[]) if function_name(node) in SCALERS:
            shift, divisor = scalings[identity(node)]
            return (value(argument) - shift) / divisor
        case ast.Call(args=arguments, keywords=[]) if function := FUNCTIONS.get(function_name(node) or ""):
            # A ufunc would take one more argument as the array to overwrite.
            if len(arguments) != getattr(function, "nin", len(arguments)):
                raise TypeError(f"{function_name(node)} takes {function.nin} argument(s)")  # type: ignore[attr-defined]
            return function(*map(value if function is FUNCTIONS["I"] else amount, arguments))
        case ast.Call() if function_name(node) in TERM_FUNCTIONS:
            raise ValueError(f"{ast.unparse(node)} is a whole term and cannot stand inside another expression.")
        case ast.Call() if (called := function_name(node) or "") not in (*FUNCTIONS, *SCALERS):
            cure = _OUR_SPELLING.get(called) or suggestion(called, [*TERM_FUNCTIONS, *SCALERS, *FUNCTIONS])
            raise ValueError(f"A formula has no function {called}(). {cure}")
    raise ValueError(f"A formula cannot compute {ast.unparse(node)}. Make it a column of X instead.")
