"""Read a formula as terms, and tell users of R how we spell what they wrote."""

import ast
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from skzinb._features.expansion import Expansion, Terms, Written, WrittenRandom
from skzinb._features.expressions import NAME, columns_in, function_name
from skzinb._features.table import Table

_expand = lru_cache(maxsize=512)(Expansion)


def read_terms(formula: Any, table: Table, free: Sequence[str]) -> Terms:
    """Return the fixed terms of a formula, of a list of columns or, for None, of the ``free`` columns."""
    if isinstance(formula, str):
        if formula in table.names and not formula.isdigit():
            return read_terms([formula], table, free)
        _check_spelling(formula, table.names if table.named else ())
        expansion = _expand(formula, tuple(free) if "." in formula else ())
        for name in (name for factor in expansion.subtracted for name in columns_in(factor.node)):
            table.resolve(name)
        if not expansion.terms:
            raise ValueError(f"The formula {formula!r} has no terms. Write '1' for a constant.")
        return expansion.terms
    if formula is not None and not hasattr(formula, "__iter__"):
        raise ValueError(f"Give a formula such as 'x + spline(age)' or a list of columns, not {formula!r}.")
    return listed_terms(tuple(free if formula is None else dict.fromkeys(table.resolve(column) for column in formula)))


def read_random_terms(formula: Any, table: Table) -> list[WrittenRandom]:
    """Return a formula's random terms."""
    if not (isinstance(formula, str) and "|" in formula) or formula in table.names:
        return []
    _check_spelling(formula, table.names if table.named else ())
    return _expand(formula, table.names if "." in formula else ()).random


def refuse_random_terms(formula: Any, table: Table, cure: str) -> None:
    """Refuse a formula with random terms where they have no meaning."""
    if read_random_terms(formula, table):
        raise ValueError(f"The formula {formula!r} cannot have random effects here. {cure}")


def split_offsets(terms: Terms) -> tuple[Terms, tuple[ast.expr, ...]]:
    """Return the terms that have columns, and the argument of each offset()."""
    kept, offsets = [], []
    for term in terms:
        calls = [node for _, node in term if isinstance(node, ast.Call) and function_name(node) == "offset"]
        if not calls:
            kept.append(term)
        elif len(term) > 1 or len(calls[0].args) != 1 or calls[0].keywords:
            raise ValueError(
                f"{':'.join(factor.text for factor in term)}: offset() is a term of its own with one argument, as in "
                "x + offset(log(hours))."
            )
        else:
            offsets.append(calls[0].args[0])
    if not kept:
        raise ValueError("A formula needs a term beside its offset(). Keep the intercept.")
    return tuple(kept), tuple(offsets)


@lru_cache(maxsize=64)
def listed_terms(names: tuple[str, ...]) -> Terms:
    """Return the intercept and a term for each column."""
    return ((), *((Written(name, ast.Name(name)),) for name in names))


def _skeleton(formula: str) -> str:
    """Return the formula with each quoted name and function call reduced to one letter."""
    text = re.sub(r"""`[^`]*`|'[^']*'|"[^"]*"|\{[^}]*\}""", "x", formula)
    out, depth = [], 0
    for before, character in zip(" " + text, text, strict=False):
        if character == "(" and (depth or before.isalnum() or before == "_"):
            depth += 1
        elif character == ")" and depth:
            depth -= 1
        elif not depth:
            out.append(character)
    return "".join(out)


def _outer_bar(text: str) -> int | None:
    """Return the position of the first bar that stands in no brackets."""
    depths = accumulate((character == "(") - (character == ")") for character in text)
    return next((at for at, depth in enumerate(depths) if depth <= 0 and text[at] == "|"), None)


@lru_cache(maxsize=64)
def _check_spelling(formula: str, names: tuple[str, ...]) -> None:
    text = _skeleton(formula)
    if _outer_bar(text) is not None or "~" in text.strip()[1:]:
        bar = _outer_bar(right := formula.split("~")[-1])
        mean, zero = (right, "") if bar is None else (right[:bar], right[bar + 1 :])
        ours = f"mean={mean.strip()!r}" + (f", zero={zero.strip()!r}" if zero else "")
        raise ValueError(
            f"A formula is one right-hand side, without ~ or |. Write {ours}, and pass y to fit(X, y)."
            + " A random effect stands in brackets, as in x + (1 | g)." * bool(zero)
        )
    if found := re.search(r"([\w.]*\w)\s*(?:\^|\*\*)\s*(\d+)", text):
        raise ValueError(
            f"In a formula {found[0]} crosses {found[1]} with itself, which changes nothing. For a power, write "
            f"I({found[1]}**{found[2]})."
        )
    if re.search(r"\bas\.factor\(", formula):
        raise ValueError("A formula has no function as.factor(). Write C(column).")
    for name in names:
        if name in formula and not re.fullmatch(f"({NAME})?", name) and name in text:
            raise ValueError(f"Put the column name in backticks in the formula: `{name}`.")
