"""Fills the templates."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from sweep.display.figures import MISSING, counted, duration, percent, size
from sweep.reports.chapter import chapter
from sweep.reports.comparison import compare, labelled
from sweep.reports.conditions import stream_settings
from sweep.reports.wording import command, data_name, extent, setting
from sweep.results import Results

_TEMPLATES = Environment(
    loader=PackageLoader("sweep.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    write.__name__: write for write in (counted, data_name, duration, extent, percent, setting, size)
}
_TEMPLATES.globals.update(MISSING=MISSING, command=command, stream_settings=stream_settings)


def report_html(sweeps: Sequence[Results]) -> str:
    """A page with no scripts and no outside requests. Several sweeps are compared, then shown one by one."""
    by_label = labelled(sweeps)
    return _TEMPLATES.get_template("page.html.jinja").render(
        comparison=compare(by_label) if len(by_label) > 1 else None,
        chapters=[chapter(label, results) for label, results in by_label.items()],
    )
