"""Render tables of plain strings as text, HTML, Markdown and LaTeX. Users' text stays text in each."""

import html
import re
import textwrap
from abc import ABC, abstractmethod
from typing import NamedTuple

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


class Section(NamedTuple):
    """A table whose first column holds labels and the rest numbers."""

    header: list[str]
    rows: list[list[str]]


class Page(NamedTuple):
    """What a report shows."""

    title: str
    sections: list[Section]
    notes: list[str]


def number(value: float, digits: int = 4) -> str:
    """Format a number to some significant digits, keeping all of a large one's whole digits."""
    if value != value:
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:#.{digits}g}".rstrip(".") if value else "0"


def p_value(value: float) -> str:
    """Format a p-value."""
    return "" if value != value else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _one_line(text: str) -> str:
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", " ", text)


class Report(ABC):
    """Anything that prints as tables with notes."""

    @abstractmethod
    def _page(self) -> Page: ...

    def to_text(self) -> str:
        """Return the report as aligned plain text."""
        title, sections, notes = self._page()
        lines = [_one_line(title)]
        for header, rows in sections:
            cells = [[_one_line(cell) for cell in row] for row in (header, *rows)]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            lines.append("")
            for first, *rest in cells:
                lines.append("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())
        return "\n".join([*lines, *[""] * bool(notes), *(textwrap.fill(_one_line(note), 100) for note in notes)])

    def to_html(self) -> str:
        """Return the report as an HTML fragment."""

        def row(cells: list[str], tag: str) -> str:
            styles = [' style="text-align:left"'] + [' style="text-align:right"'] * (len(cells) - 1)
            inner = "".join(f"<{tag}{s}>{html.escape(c)}</{tag}>" for c, s in zip(cells, styles, strict=True))
            return f"<tr>{inner}</tr>"

        title, sections, notes = self._page()
        tables = [
            f"<table><thead>{row(header, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in rows)}</tbody></table>"
            for header, rows in sections
        ]
        paragraphs = [f"<p>{html.escape(note)}</p>" for note in notes]
        # The classes keep a notebook's MathJax from reading dollar signs in names as mathematics.
        opening = f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(title)}</strong></p>'
        return "\n".join([opening, *tables, *paragraphs, "</div>"])

    def to_markdown(self) -> str:
        """Return the report as Markdown pipe tables."""

        def escape(text: str) -> str:
            return re.sub(r"[\\`*_\[\]|$~^#]", r"\\\g<0>", html.escape(_one_line(text), quote=False))

        def row(cells: list[str]) -> str:
            return "| " + " | ".join(map(escape, cells)) + " |"

        title, sections, notes = self._page()
        tables = [
            "\n".join([row(header), "|:--|" + "--:|" * (len(header) - 1), *map(row, rows)]) for header, rows in sections
        ]
        return "\n\n".join([f"**{escape(title)}**", *tables, *map(escape, notes)]) + "\n"

    def to_latex(self) -> str:
        """Return the report as a LaTeX table, which needs the booktabs package."""

        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in _one_line(text))

        def row(cells: list[str]) -> str:
            return " & ".join(re.sub(r"(?<![\w}])-(?=\d)", "$-$", escape(cell)) for cell in cells) + r" \\"

        title, sections, notes = self._page()
        lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{escape(title)}}}"]
        for header, rows in sections:
            lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", row(header), r"\midrule"]
            lines += [*map(row, rows), r"\bottomrule", r"\end{tabular}\par\medskip"]
        if notes:
            lines.append(rf"\parbox{{\linewidth}}{{\footnotesize {escape(' '.join(notes))}}}")
        return "\n".join([*lines, r"\end{table}"]) + "\n"

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()
