"""A dataset and its runs as one HTML page that needs no other file, script or network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from candidate_data import __version__
from candidate_data.commands.report import data, training
from candidate_data.dataset import Snapshot

GENERATOR_TAG = '<meta name="generator" content="candidate-data report">'


def render_report(snapshot: Snapshot, rows_per_class: int) -> str:
    """With `rows_per_class=0`, the page contains no image or text of any row."""
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = lambda value: "" if value is None else f"{value:,.0f}"
    templates.filters["percent"] = lambda value: "" if value is None else f"{value:.1%}"
    return templates.get_template("report.html").render(
        generator_tag=GENERATOR_TAG,
        version=__version__,
        name=snapshot.path.name,
        classes=[spec.name for spec in snapshot.classes],
        funnel=data.build_funnel_section(snapshot),
        keywords=data.build_keyword_section(snapshot),
        samples=data.build_sample_section(snapshot, rows_per_class),
        overlaps=[data.build_overlap_section(snapshot, c, rows_per_class) for c in snapshot.checks],
        audit=data.build_audit_section(snapshot, 2 * rows_per_class),
        runs=training.build_run_sections(snapshot.runs()),
    )
