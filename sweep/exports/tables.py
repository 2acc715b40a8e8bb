"""A results table for a paper or a README."""

import re
from dataclasses import dataclass

from sweep.confirmation.estimates import summarise
from sweep.display.figures import MISSING, percent, value
from sweep.exports.specs import leaders
from sweep.outcomes import Estimate
from sweep.results import Results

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
        return "\n".join(
            [
                r"% Needs \usepackage{booktabs}.",
                r"\begin{table}",
                r"  \centering",
                rf"  \caption{{{escaped(self.caption)}}}",
                rf"  \begin{{tabular}}{{l{'r' * (len(self.rows[0]) - 1)}}}",
                r"    \toprule",
                headings,
                r"    \midrule",
                *body,
                r"    \bottomrule",
                r"  \end{tabular}",
                r"\end{table}",
                "",
            ]
        )


def results_table(results: Results, top: int) -> ResultsTable:
    """The leaders and trial 0: on test data after `confirm`, and on validation before."""
    numbers = dict.fromkeys([*leaders(results, top), 0])
    subject = f"{results.spec.method} in sweep {results.spec.name}"
    if results.confirmation:
        confirmation = summarise(results.confirmation)
        caption = (
            f"{subject}: test figures, as the mean ± half of its 95% interval over "
            f"{len(confirmation.seeds)} seeds. The winner was chosen on validation."
        )
        figures = {
            t.number: [_spread(t.test.average_accuracy), _spread(t.test.average_forgetting)]
            if t.test
            else None
            for t in confirmation.trials
        }
    else:
        caption = f"{subject}: validation figures on one seed. They chose the winner, so they flatter it."
        figures = {0: None} | {
            number: [percent(trial.scores.average_accuracy), percent(trial.scores.average_forgetting)]
            for number, trial in results.complete.items()
        }

    space = results.spec.search_space
    rows = [["trial", "accuracy (%)", "forgetting (points)", *space]]
    for number in (number for number in numbers if number in figures):
        active = space.point(results.trials[number].params.get)
        label = f"{number} (winner)" if number == results.winner else str(number)
        rows.append(
            [label, *(figures[number] or [MISSING] * 2), *(value(active.get(name)) for name in space)]
        )
    return ResultsTable(caption, rows)


def _spread(figure: Estimate) -> str:
    return f"{percent(figure.mean)} ± {percent(figure.high - figure.mean)}"
