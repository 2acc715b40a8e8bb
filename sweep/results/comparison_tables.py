"""A comparison as the tables of a paper. The terminal, the report and the exports all set these."""

from collections.abc import Iterator, Sequence

from sweep.messages import MISSING, counted, duration, listed, percent, size
from sweep.results.compared import Cell, Compared, ComparedSweeps
from sweep.results.estimates import interval, spread, too_few_seeds
from sweep.results.explanations import negative_forgetting
from sweep.results.history import time_label
from sweep.results.quantities import RETENTION, Quantity, goal_of
from sweep.results.table import Bold, TextTable
from sweep.results.who_wins import findings
from sweep.results.wording import cpu_time, data_name, extent, value_text
from sweep.spec import Spec


def paper_tables(compared: ComparedSweeps) -> list[TextTable]:
    tables = [main_table(compared), _other_metrics(compared), _costs(compared), _appendix(compared)]
    return [table for table in tables if table.rows and table.headings[table.words :]]


def report_tables(compared: ComparedSweeps) -> list[TextTable]:
    """Those of a paper, and what a reader needs to check them."""
    main, *others = paper_tables(compared)
    return [table for table in (main, _gaps(compared), _validation(compared), *others) if table.rows]


def main_table(compared: ComparedSweeps, mark: str = "Bold") -> TextTable:
    """A row for each method, with upper bounds last."""
    by_method: dict[str, list[Cell]] = {}
    for cell in compared.cells:
        by_method.setdefault(cell.record.method, []).append(cell)
    bounds = [method for method, cells in by_method.items() if any(c.is_upper_bound for c in cells)]
    rows = [
        [method, *(_figure(compared, cell, q) for cell in by_method[method] for q in compared.shown)]
        for method in sorted(by_method, key=lambda method: method in bounds)
    ]
    headings = [compared.row_noun, *(q.heading for _ in compared.settings for q in compared.shown)]
    caption = " ".join(_caption(compared, mark, bounds))
    return TextTable(caption, headings, rows, groups=[*filter(None, compared.settings)], apart=len(bounds))


def warnings_of(compared: Compared) -> Iterator[str]:
    for cells in compared.by_sweep:
        if error := cells[0].record.error:
            yield f"{cells[0].results.spec.name} failed: {error.splitlines()[0]}"
    if compared.mismatches:
        yield "the methods' budgets differ. To make them equal, run `compare` with --budget."
    if compared.untested:
        advice = "" if compared.live else f" To resume: {compared.directory.command('compare')}"
        yield f"the table lacks the scores of {counted(len(compared.untested), 'unfinished sweep')}.{advice}"


def _figure(compared: ComparedSweeps, cell: Cell, quantity: Quantity) -> str:
    if cell.test is None:
        return compared.in_place_of_scores(cell)
    if cell.is_upper_bound and quantity.name in RETENTION:
        return MISSING
    text = spread(quantity, quantity.of(cell.test))
    return Bold(text) if compared.is_best(cell, quantity) else text


def _caption(compared: ComparedSweeps, mark: str, bounds: Sequence[str]) -> Iterator[str]:
    facts = [_stream(cell.tested.settings if cell.tested else cell.results.spec) for cell in compared.cells]
    common = [fact for fact in facts[0] if all(fact in others for others in facts)]
    seeds = f"{' or '.join(map(str, compared.seeds))} fresh seeds".lstrip()
    yield ": ".join(filter(None, [compared.name, ", ".join(common)])) + "."
    yield f"Test scores, as the mean ± half of its 95% interval over {seeds}."
    if compared.is_like_for_like:
        yield (
            f"{mark} marks the best of a column, and all that cannot be told from it, given the noise of the "
            "seeds and of the test images (at 95%, with Bonferroni's correction)."
        )
        if any(quantity.name in RETENTION for quantity in compared.shown):
            yield "A method that learns less forgets less, so a mark in forgetting needs one in accuracy too."
    yield from negative_forgetting(cell.test for cell in compared.cells if not cell.is_upper_bound)
    if bounds:
        yield f"{listed(bounds)} saw all tasks at once, and so does not compete."
    if any(mismatch.kind == "budget" for mismatch in compared.mismatches):
        yield "The methods were not tuned on equal budgets."
    estimates = [(q, q.of(cell.test)) for cell in compared.cells for q in compared.shown]
    if too_few_seeds(min(compared.seeds, default=0), estimates):
        yield "The seeds are too few to tell any but large gaps."


def _stream(spec: Spec) -> list[str]:
    data, protocol = spec.data, spec.protocol
    return [
        data_name(data),
        counted(data.tasks, f"{data.scenario} task" if data.scenario in ("rotated", "permuted") else "task"),
        protocol.setting.replace("_", "-"),
        f"batches of {protocol.batch_size}",
        *([f"{data.samples_per_task:,} images a task"] if data.samples_per_task else []),
        *([f"blur {data.blur:g}"] if data.blur else []),
        *(["task 1 pre-trained"] if protocol.pretrain_epochs else []),
    ]


def _label_headings(compared: ComparedSweeps) -> list[str]:
    return [compared.row_noun, *["setting"] * bool(compared.overrides)]


def _labels(compared: ComparedSweeps, cells: Sequence[Cell]) -> list[str]:
    """Of cells that share a sweep."""
    methods, settings = (
        dict.fromkeys(getattr(c.record, part) for c in cells) for part in ("method", "setting")
    )
    where = "all" if 1 < len(settings) == len(compared.settings) else ", ".join(map(str, settings))
    return [", ".join(methods), where][: len(_label_headings(compared))]


def _gaps(compared: ComparedSweeps) -> TextTable:
    in_settings = bool(compared.overrides)
    rows = [
        [
            *[str(setting)] * in_settings,
            gap.quantity.of_differences.heading,
            f"{gap.leader} minus {gap.other}",
            interval(gap.quantity, gap.difference, sign=True),
            finding.outcome,
            "; ".join(finding.caveats) or "none",
        ]
        for setting in compared.settings
        for finding in findings(compared, setting)
        for gap in [finding.gap]
    ]
    caption = (
        "The best test mean, minus each other one, paired by seed. The 95% intervals cover the noise of the "
        "seeds and of the test images, and are widened for the number of others (Bonferroni's correction)."
    )
    headings = [*["setting"] * in_settings, "score", "best minus other", "difference", "verdict", "caveats"]
    return TextTable(caption, headings, rows, words=len(headings))


def _validation(compared: ComparedSweeps) -> TextTable:
    rows = [
        [
            *_labels(compared, cells),
            f"trial {winner.number} of {cells[0].results.spec.method}",
            *(quantity.show(quantity.of(winner.means)) for quantity in compared.shown),
            str(len(winner.full_runs)),
        ]
        for cells in compared.by_sweep
        if (winner := cells[0].winner)
    ]
    labels = [*_label_headings(compared), "winner"]
    caption = "Validation scores in the search. They chose the winners, so they flatter them."
    return TextTable(
        caption, [*labels, *(q.heading for q in compared.shown), "seeds"], rows, words=len(labels)
    )


def _other_metrics(compared: ComparedSweeps) -> TextTable:
    labels, others = _label_headings(compared), compared.quantities[len(compared.shown) :]
    cells = sorted(compared.cells, key=lambda cell: compared.settings.index(cell.record.setting))
    rows = [[*_labels(compared, [c]), *(_figure(compared, c, q) for q in others)] for c in cells if c.test]
    caption = "The other metrics, on the same runs and marked in the same way."
    return TextTable(caption, [*labels, *(q.heading for q in others)], rows, words=len(labels))


def _costs(compared: ComparedSweeps) -> TextTable:
    def row(cell: Cell) -> list[str]:
        count, stored, seconds = map(cell.cost, ("parameter_count", "stored_bytes", "cpu_seconds"))
        own = [
            MISSING if count is None else f"{count:,.0f}",
            MISSING if stored is None else size(round(stored)) if stored else "0",
            MISSING if seconds is None else cpu_time(seconds),
        ]
        return [
            *own,
            _budget(cell),
            f"{len(cell.results.trials):,}",
            cpu_time(cell.results.search_cpu_seconds),
        ]

    labels, time = _label_headings(compared), time_label(*(cell.results for cell in compared.cells))
    return TextTable(
        "The cost of one run of each winner, and of the search for it. Stored is what a method keeps besides "
        f"its model. A budget is in full runs or in {time}, and a search may spend less.",
        [*labels, "parameters", "stored", time, "budget", "trials", f"search {time}"],
        [[*_labels(compared, cells), *row(cells[0])] for cells in compared.by_sweep],
        words=len(labels),
    )


def _budget(cell: Cell) -> str:
    budget, trials, seconds = cell.results.spec.search.limits
    runs = counted(size := budget or trials or 0, "run")
    if seconds is None:
        return runs
    most = counted(trials, "trial") if trials else runs
    return duration(seconds) + f", up to {most}" * (len(cell.results.trials) >= size)


def _appendix(compared: ComparedSweeps) -> TextTable:
    rows = []
    for cells in compared.by_sweep:
        cell, spec = cells[0], cells[0].results.spec
        chosen = spec.search_space.point(cell.winner.params.get) if cell.winner else {}
        own = [
            [n, extent(e), value_text(chosen[n]) if n in chosen else MISSING] for n, e in spec.space.items()
        ]
        own += [[name, "fixed", value_text(spec.params.get(name))] for name in cell.record.fixed]
        labels = _labels(compared, cells)
        rows += [[*([""] * len(labels) if index else labels), *row] for index, row in enumerate(own)]
    labels = _label_headings(compared)
    headings = [*labels, "parameter", "searched", "chosen"]
    return TextTable(" ".join(_method(compared)), headings, rows, words=len(labels) + 2)


def _method(compared: ComparedSweeps) -> Iterator[str]:
    yield "What was searched and chosen."
    if isinstance(compared, Compared):  # a sweep of its own does not record which values the user has set
        yield "The other parameters have their defaults."
    choices = {_choice(cell.results.spec) for cell in compared.cells if not cell.is_upper_bound}
    if len(choices) == 1:
        yield choices.pop()
    for label, overrides in compared.overrides.items():
        changes = listed(
            [f"{key} to {value_text(value)}" for key, value in overrides.items()], len(overrides)
        )
        yield f"{label} sets {changes or 'nothing'}."


def _choice(spec: Spec) -> str:
    objective, goal = spec.objective, goal_of(spec.objective)
    extreme, among = "highest" if goal.higher_is_better else "lowest", ""
    if objective.accuracy_within is not None:
        among = f" within {percent(objective.accuracy_within)} points of the highest accuracy"
    elif objective.min_accuracy is not None:
        among = f" with an accuracy of at least {percent(objective.min_accuracy)}%"
    seen = f" The search saw only the first {spec.protocol.tune_tasks} tasks." * bool(
        spec.protocol.tune_tasks
    )
    return (
        f"Each winner is the trial of the {extreme} {goal.label}{among}, "
        f"on {100 * spec.data.validation:g}% of the training images, which were held out.{seen}"
    )
