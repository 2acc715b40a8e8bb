"""Tables: of the leaders, for a paper or a README, and of all trials, for a spreadsheet."""

import csv
import io
import json
import re
from dataclasses import dataclass
from typing import Any

from sweep.exports.specs import leaders
from sweep.messages import MISSING, value
from sweep.results import Estimate, Results, confirmation_of, confirmed_quantities
from sweep.results.outcomes import trial_columns, trial_rows
from sweep.results.quantities import Quantity

_LATEX = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "±": r"$\pm$",
    MISSING: "--",
}
_LATEX_TABLE = r"""%% Needs \usepackage{booktabs}.
\begin{table}
  \centering
  \caption{%s}
  \begin{tabular}{%s}
    \toprule
%s
    \bottomrule
  \end{tabular}
\end{table}
"""


@dataclass(frozen=True)
class ResultsTable:
    caption: str
    rows: list[list[str]]
    """The headings come first."""

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))

        lines = [f"| {' | '.join(map(escaped, row))} |" for row in self.rows]
        lines.insert(1, "|---|" + "--:|" * (len(self.rows[0]) - 1))
        return "\n".join([escaped(self.caption), "", *lines, ""])

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

        headings, *body = (f"    {' & '.join(map(escaped, row))} \\\\" for row in self.rows)
        columns, lines = "l" + "r" * (len(self.rows[0]) - 1), "\n".join([headings, r"    \midrule", *body])
        return _LATEX_TABLE % (escaped(self.caption), columns, lines)


def results_table(results: Results, top: int) -> ResultsTable:
    """The leaders and trial 0: on test data after `confirm`, and on validation before."""
    numbers = dict.fromkeys([*leaders(results, top), 0])
    subject = f"{results.spec.method} in sweep {results.spec.name}"
    if results.confirmation and (confirmation := confirmation_of(results)):
        shown = confirmed_quantities(results.confirmation)
        headings = [quantity.heading for quantity in shown]
        caption = (
            f"{subject}: test scores, as the mean ± half of its 95% interval over "
            f"{len(confirmation.seeds)} seeds. The winner was chosen on validation."
        )
        cells = {trial.number: [_spread(q, q.of(trial.test)) for q in shown] for trial in confirmation.trials}
    else:
        headings = [quantity.heading for quantity in results.shown]
        cells = {n: [q.show(q.of(results.trials[n].means)) for q in results.shown] for n in numbers}
        seeds = " on one seed"
        if any(results.seeds(number) > 1 for number in numbers):
            seeds, headings = ", as means over seeds", [*headings, "seeds"]
            cells = {number: [*row, str(results.seeds(number))] for number, row in cells.items()}
        caption = f"{subject}: validation scores{seeds}. They chose the winner, so they flatter it."

    space = results.spec.search_space
    rows = [["trial", *headings, *space]]
    for number in (number for number in numbers if number in cells):
        active = space.point(results.trials[number].params.get)
        ties = number in results.tied and not results.confirmation
        label = f"{number}{' (winner)' if number == results.winner else ' (tie)' if ties else ''}"
        rows.append([label, *cells[number], *(value(active.get(name)) for name in space)])
    return ResultsTable(f"{caption} Trial 0 is where the search started.", rows)


def _spread(quantity: Quantity, found: Estimate | None) -> str:
    return f"{quantity.show(found.mean)} ± {quantity.show(found.high - found.mean)}" if found else MISSING


def trials_csv(results: Results) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, trial_columns(results), lineterminator="\r\n")
    writer.writeheader()
    writer.writerows({column: _cell(cell) for column, cell in row.items()} for row in trial_rows(results))
    return text.getvalue()


def _cell(cell: Any) -> Any:
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    # A spreadsheet would run such a text as a formula.
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
