"""The report, MLflow and the exports of the `baselines` preset give the same figures."""

import csv
import html
import io
import re
from contextlib import nullcontext
from statistics import fmean, stdev

import pytest
from scipy import stats

import sweep
from sweep.tracking.store import Store
from tests.commands import instaparam
from tests.sweeps.in_process import without_ray
from tests.sweeps.reports.fabricated import undrawn

SCORES = ("average_accuracy", "average_forgetting")
SHORTENED = ["--trials", 2, "--set", "data.samples_per_task=80", "--set", "params.width=64"]


def in_markdown(text):
    rows = [line.strip("| ").split(" | ") for line in text.split("\n\n")[1].splitlines()[2:]]
    return [[re.sub(r"\\|\*\*", "", cell) for cell in row] for row in rows]


def in_latex(text):
    lines = text.partition(r"\midrule")[2].partition(r"\bottomrule")[0].splitlines()
    plain = (
        line.replace(r"$\pm$", "±").replace("$-$", "-").replace("--", "–") for line in lines if "&" in line
    )
    return [[re.sub(r"\\textbf|[\\{}]", "", cell).strip() for cell in line.split("&")] for line in plain]


def in_html(text):
    rows = re.findall(r"<tr.*?</tr>", text.partition("<tbody>")[2].partition("</tbody>")[0], re.S)
    cells = (re.findall(r"<td[^>]*>(.*?)</td>", row, re.S) for row in rows)
    return [[" ".join(html.unescape(re.sub("<.*?>", "", cell)).split()) for cell in row] for row in cells]


@pytest.mark.usefixtures("quick_pictures")
@pytest.mark.parametrize(
    ("runner", "flags"),
    [
        pytest.param(without_ray, SHORTENED, marks=pytest.mark.system, id="shortened"),
        pytest.param(nullcontext, [], marks=pytest.mark.soak, id="whole, on Ray"),
    ],
)
def test_every_output_of_the_baselines_preset_agrees(tmp_path, runner, flags):
    out = tmp_path / "out"
    with runner():
        instaparam("compare", "baselines", "--out", out, *flags)
    table = in_markdown(sweep.export(out))
    assert [row[0] for row in table] == ["finetune", "replay", "er_ace", "derpp", "joint"]
    assert in_latex(sweep.export(out, format="latex")) == table
    with undrawn():
        assert in_html(sweep.report(out).read_text()) == table
    with_std = in_markdown(sweep.export(out, spread="std"))

    client, cells = Store.in_folder(out).connect(), sweep.status(out).cells
    rows = list(csv.DictReader(io.StringIO(sweep.export(out, format="csv"))))
    for number, (cell, row) in enumerate(zip(cells, rows, strict=True)):
        experiment = client.get_experiment_by_name(sweep.status(cell.directory).name).experiment_id
        [means] = client.search_runs(
            [experiment], f"tags.in_table = 'true' and tags.setting = '{cell.setting}'"
        )
        seeds = client.search_runs([experiment], "tags.confirms_trial != ''")
        assert len(seeds) == 5
        assert float(means.data.params["lr"]) == float(row["params.lr"]) == cell.params["lr"]
        for cost in ("parameter_count", "stored_bytes", "flops_per_image"):
            assert round(means.data.metrics[f"training/{cost}"]) == int(row[cost]) == getattr(cell, cost)
        for place, name in enumerate(SCORES[: 1 if cell.method == "joint" else 2]):
            values = [run.data.metrics[f"confirm/test/{name}"] for run in seeds]
            mean, std = fmean(values), stdev(values)
            margin = stats.t.ppf(0.975, 4) * std / 5**0.5
            given = [means.data.metrics[f"test/{name}"], float(row[name]), getattr(cell.test, name).mean]
            assert given == pytest.approx([mean] * 3)
            for written, spread in ((table, margin), (with_std, std)):
                figures = written[number // 2][1 + 2 * (number % 2) + place].split(" ± ")
                assert [*map(float, figures)] == pytest.approx([100 * mean, 100 * spread], abs=0.0051)
