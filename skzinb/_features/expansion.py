"""Expand a formula's operators into terms by R's rules, and stop as soon as there are too many."""

import ast
import re
from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple

from skzinb._features.expressions import column_name, function_name, hide_quoted, identity, parse, restore, tidied
from skzinb._features.limits import MAX_NESTING, MAX_WIDTH

# Terms that are subtracted later, or that a product repeats, may take an expansion this far past the limit.
_MOST_TERMS, _MOST_PAIRS = 2 * MAX_WIDTH, 200 * MAX_WIDTH


class Written(NamedTuple):
    """A factor as the user wrote it."""

    text: str
    node: ast.expr


# Each term is a tuple of factors; the intercept has none.
Terms = tuple[tuple[Written, ...], ...]


class WrittenRandom(NamedTuple):
    """One of lme4's terms, such as ``(1 + x | g)``. With ``||`` its effects are independent."""

    terms: Terms
    # The columns whose combinations are its levels.
    grouping: tuple[str, ...]
    is_correlated: bool = True


# Terms by the set of their factors, in which order does not count.
_Sum = dict[frozenset[Written], tuple[Written, ...]]


def _check_size(n_terms: int, n_pairs: int = 0) -> None:
    if n_terms > _MOST_TERMS or n_pairs > _MOST_PAIRS:
        raise ValueError(f"The formula expands to too many interactions; the limit is {MAX_WIDTH} columns.")


def _joined(*sums: _Sum) -> _Sum:
    out: _Sum = {}
    for key, term in chain.from_iterable(terms.items() for terms in sums):
        out.setdefault(key, term)
    _check_size(len(out))
    return out


def _interactions(left: _Sum, right: _Sum) -> _Sum:
    _check_size(0, len(left) * len(right))
    out: _Sum = {}
    for first, second in product(left, right):
        if (key := first | second) not in out:
            out[key] = tuple(dict.fromkeys(left[first] + right[second]))
            _check_size(len(out))
    return out


def _all_factors(terms: _Sum) -> _Sum:
    factors = tuple(dict.fromkeys(chain.from_iterable(terms.values())))
    return {frozenset(factors): factors}


# The operators between sums of terms, from those that bind the most loosely.
_OPERATORS = (
    {
        "*": lambda left, right: _joined(left, right, _interactions(left, right)),
        "/": lambda left, right: _joined(left, _interactions(_all_factors(left), right)),
    },
    {"in": lambda left, right: _interactions(_all_factors(right), left)},
    {":": _interactions},
)


def _grouping_column(factor: Written) -> str:
    node = factor.node
    if isinstance(node, ast.Call) and function_name(node) == "C" and len(node.args) == 1:
        node = node.args[0]
    if (name := column_name(node)) is None:
        raise ValueError(f"The groups of a random effect are a column of X, which {factor.text} is not. Add it to X.")
    return name


class Expansion:
    """The ``terms`` and ``random`` terms of a formula in which ``.`` stands for the ``free`` columns."""

    def __init__(self, formula: str, free: Sequence[str]) -> None:
        # It is a tenth of our import time, and a model of all the columns never needs it.
        from formulaic.errors import FormulaicError
        from formulaic.parser.algos import tokenize

        masked, self._hidden = hide_quoted(formula.strip().removeprefix("~"))
        self._formula, self._free, self._intercept = formula, free, True
        self._factors: dict[str, Written] = {}
        self.subtracted: list[Written] = []
        self.random: list[WrittenRandom] = []
        self._tokens: list[tuple[str, str]] = []
        try:
            for token in tokenize(masked):
                kind = token.kind.value if token.kind else ""
                symbols = re.findall(r"\*\*|\w+|.", token.token) if kind in ("operator", "context") else None
                self._tokens += [(symbol, "") for symbol in symbols] if symbols else [(kind, token.token)]
        except FormulaicError:
            raise self._unreadable("A bracket or a quote is not closed.") from None
        self._tokens = [("end", ""), *reversed(self._tokens)]
        terms = self._sum(0, adding=True) if len(self._tokens) > 1 else {}
        self._expect("end")
        self.terms = self._ordered(terms)

    def _ordered(self, terms: _Sum) -> Terms:
        return *[()] * self._intercept, *sorted(terms.values(), key=len)

    def _unreadable(self, reason: str) -> ValueError:
        return ValueError(
            f"Cannot read the formula {self._formula!r}: {reason} Put a name with spaces or symbols in backticks."
        )

    def _take(self, *kinds: str) -> str | None:
        return self._tokens.pop()[0] if self._tokens[-1][0] in kinds else None

    def _misplaced(self) -> ValueError:
        kind, text = self._tokens[-1]
        found = restore(text or kind, self._hidden)
        return self._unreadable("It ends too soon." if kind == "end" else f"{found!r} is out of place.")

    def _expect(self, kind: str) -> None:
        if not self._take(kind):
            raise self._misplaced()

    def _sum(self, depth: int, *, adding: bool) -> _Sum:
        if depth > MAX_NESTING:
            raise ValueError(f"The formula's brackets are nested too deeply; the limit is {MAX_NESTING}.")
        out: _Sum = {}
        while True:
            plus = True
            while sign := self._take("+", "-"):
                plus = plus == (sign == "+")
            for key, term in self._operand(0, depth, adding=adding == plus).items():
                if plus:
                    out.setdefault(key, term)
                else:
                    out.pop(key, None)
                    self.subtracted += term
            _check_size(len(out))
            if self._tokens[-1][0] not in ("+", "-"):
                return out

    def _operand(self, level: int, depth: int, *, adding: bool) -> _Sum:
        """Read as far as the operators of this level and the tighter ones reach."""
        if level < len(_OPERATORS):
            out = self._operand(level + 1, depth, adding=adding)
            while symbol := self._take(*_OPERATORS[level]):
                if not (out and (right := self._operand(level + 1, depth, adding=adding))):
                    raise self._unreadable(
                        f"{symbol!r} needs a term on each side, and 0, 1 or a random effect is none."
                    )
                out = _OPERATORS[level][symbol](out, right)
            return out
        out = base = self._atom(depth, adding=adding)
        if self._take("^", "**"):
            if not ((power := self._tokens.pop()[1]).isdigit() and int(power) > 0):
                raise self._unreadable("The power of a sum of terms must be a whole number above 0.")
            for _ in range(int(power) - 1):
                if len(before := out) == len(out := _interactions(before, base)):
                    break
        return out

    def _bracket_has_bar(self) -> bool:
        depth = 0
        for kind, _ in reversed(self._tokens):
            depth += (kind == "(") - (kind == ")")
            if depth < 0 or (kind == "|" and not depth):
                return depth == 0
        return False

    def _random_term(self, depth: int, *, adding: bool) -> _Sum:
        """Read the rest of a bracket such as ``(1 + x | a/b)``, which adds no fixed term."""
        if depth or not adding:
            raise self._unreadable("A random effect is added as a term of its own, as in x + (1 | g).")
        outside, self._intercept = self._intercept, True
        terms = self._ordered(self._sum(depth + 1, adding=True))
        self._expect("|")
        is_correlated, groupings = not self._take("|"), self._sum(depth + 1, adding=True)
        self._expect(")")
        if not (terms and groupings):
            raise self._unreadable("A random effect has terms before its bar and a column after it, as in (1 | g).")
        for grouping in groupings.values():
            self.random.append(WrittenRandom(terms, tuple(map(_grouping_column, grouping)), is_correlated))
        self._intercept = outside
        return {}

    def _atom(self, depth: int, *, adding: bool) -> _Sum:
        if self._take("("):
            if self._bracket_has_bar():
                return self._random_term(depth, adding=adding)
            out = self._sum(depth + 1, adding=adding)
            self._expect(")")
            return out
        if not self._tokens[-1][1]:
            raise self._misplaced()
        kind, masked = self._tokens.pop()
        text = restore(masked, self._hidden)
        if text in ("0", "1"):
            # Wherever it stands, this says only whether there is an intercept.
            self._intercept = adding == (text == "1")
            return {}
        if text == ".":
            factors = [Written(name, ast.Name(name)) for name in self._free]
        elif kind == "python":
            factors = [Written(tidied(text), parse(text))]
        elif kind == "value" or text[0] in "'\"":
            raise ValueError(f"To multiply by {text} in a formula, write I({text} * x). For a column, use backticks.")
        else:
            factors = [Written(name := text.strip("`"), ast.Name(name))]
        distinct = [self._factors.setdefault(identity(factor.node), factor) for factor in factors]
        return {frozenset([factor]): (factor,) for factor in distinct}
