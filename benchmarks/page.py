"""Generate the manual's two pages of timings from benchmarks/results/.

Run ``python -m benchmarks.page``.
"""

import re
from collections import defaultdict
from pathlib import Path
from string import Template
from typing import NamedTuple

from . import PROJECT_ROOT
from .records import ModuleResults
from .tables import format_environment, format_number, format_results, format_table

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


class Section(NamedTuple):
    title: str
    modules: list[str]
    introduction: str = ""


SECTIONS = [
    Section("Default fits", ["bench_default_fits"]),
    Section("Kernel regression and LOESS", ["bench_local", "bench_surface"]),
    Section("The spline and linear regression", ["bench_spline", "bench_linear"]),
    Section("Bands", ["bench_bands"]),
    Section("Robust and adaptive splines", ["bench_shapes", "bench_adaptive"]),
    Section("Periodic curves", ["bench_periodic"]),
    Section("Baselines and decompositions", ["bench_baseline", "bench_decomposition"]),
    Section(
        "Additive models",
        ["bench_additive", "bench_out_of_core"],
        "Four splines with default knots, against `bam(discrete = TRUE)` and mgcv-rust at k = 20, "
        "and gamrs at k = 10.",
    ),
    Section(
        "Terms and families",
        ["bench_terms", "bench_random", "bench_families"],
        "Default knots, against the fastest way that mgcv or lme4 has.",
    ),
    Section(
        "Many curves and estimators",
        ["bench_smooth", "bench_sklearn"],
        "The Dask run has two worker processes of 400 MB each. They generate, smooth and reduce "
        "400,000 curves of 500 points, which is twice their total limit.",
    ),
    Section("Saving and serving", ["bench_saving"]),
    Section("`fastsmooth.r`", ["bench_r"]),
    Section(
        "Start-up",
        ["bench_startup"],
        "Each figure is a whole process that imports fastsmooth and makes one automatic fit to 500 "
        "rows. Numba's own start-up is a script that imports it and loads one cached function. "
        "[Pipelines](pipelines.md#compiling-ahead) shows how to fill the cache ahead.",
    ),
    Section(
        "Growth",
        ["bench_growth"],
        "Each job at ten times its usual terms, levels, points or draws, over the job at its usual "
        "size. A limit is twice the growth that the job needs.",
    ),
    Section(
        "Every interface",
        ["bench_sweep"],
        "Every function, option, member and interface, on data that no other benchmark uses. Each "
        "cell has our time, and its ratio to the fastest peer. The target is 2× from 200 rows, "
        "and 1× below; and at most 13 times the time for ten times the rows.\n\n"
        "The last column is the largest difference over the sizes. Two programs that each "
        "choose a smoothing differ most on 30 rows. SciPy's and csaps' splines lose their digits "
        "on 100,000 random x, so they have no ratio there. kernelsmooth can stop at "
        "another bandwidth, and R's leave-one-out loop runs on a sample of the rows.",
    ),
]


def _summarize_section(section: Section, results: dict[str, ModuleResults]) -> list[str]:
    """Return a link, the minimum, median and maximum ratio, and the number of missed targets."""
    timings, other_rows = [], []
    for module in map(results.get, section.modules):
        timings += [*module.races, *(timing for row in module.sweep for timing in row.timings)]
        other_rows += [*module.measurements, *module.sweep]
    ratios = sorted(timing.ratio for timing in timings if timing.ratio)
    cells = [f"{format_number(ratios[k])}×" if ratios else "" for k in (0, len(ratios) // 2, -1)]
    anchor = re.sub(r"[^\w -]", "", section.title).lower().replace(" ", "-")
    miss_count = sum(row.missed for row in timings + other_rows)
    return [f"[{section.title}](timings.md#{anchor})", *cells, str(miss_count)]


def _format_section(section: Section, results: dict[str, ModuleResults]) -> str:
    tables = [format_results(results[module]) for module in section.modules]
    return "\n\n".join(filter(None, [f"## {section.title}", section.introduction, *tables]))


def _format_environments(results: dict[str, ModuleResults]) -> str:
    modules = defaultdict(list)
    for module, module_results in results.items():
        modules[format_environment(module_results)].append(f"`{module}`")
    rows = [[", ".join(names), environment] for environment, names in modules.items()]
    return format_table(["modules", "measured on"], rows)


def render_pages() -> dict[Path, str]:
    """Return the text of each page, by its path."""
    results = {name: ModuleResults.load(name) for section in SECTIONS for name in section.modules}
    header = ["faster than the peers by", "minimum", "median", "maximum", "targets missed"]
    parts = {
        "summary": format_table(header, (_summarize_section(item, results) for item in SECTIONS)),
        "environments": _format_environments(results),
        "sections": "\n\n".join(_format_section(section, results) for section in SECTIONS),
    }
    return {
        PROJECT_ROOT / "docs" / path.name: Template(path.read_text("utf-8")).substitute(parts)
        for path in TEMPLATE_DIRECTORY.glob("*.md")
    }


def write_pages() -> None:
    for path, text in render_pages().items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    write_pages()
