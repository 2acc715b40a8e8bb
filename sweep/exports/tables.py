"""Tables: of the leaders, for a paper or a README, and of all trials, for a spreadsheet."""

import csv
import io
import json
import re
from dataclasses import dataclass
from typing import Any

from instaparam_core.metrics import HEADLINE
from sweep.exports.specs import leaders
from sweep.messages import MISSING, percent, value
from sweep.results import Estimate, Results, confirmation_of
from sweep.results.outcomes import trial_columns, trial_rows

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
    if confirmation := confirmation_of(results):
        caption = (
            f"{subject}: test scores, as the mean ± half of its 95% interval over "
            f"{len(confirmation.seeds)} seeds. The winner was chosen on validation."
        )
        cells = {trial.number: [_spread(m.of(trial.test)) for m in HEADLINE] for trial in confirmation.trials}
    else:
        caption = f"{subject}: validation scores on one seed. They chose the winner, so they flatter it."
        cells = {n: [percent(m.of(results.trials[n].final_scores)) for m in HEADLINE] for n in numbers}

    space = results.spec.search_space
    rows = [["trial", *(metric.heading for metric in HEADLINE), *space]]
    for number in (number for number in numbers if number in cells):
        active = space.point(results.trials[number].params.get)
        label = f"{number} (winner)" if number == results.winner else str(number)
        rows.append([label, *cells[number], *(value(active.get(name)) for name in space)])
    return ResultsTable(f"{caption} Trial 0 is where the search started.", rows)


def _spread(found: Estimate | None) -> str:
    return f"{percent(found.mean)} ± {percent(found.high - found.mean)}" if found else MISSING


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
