"""What a run proves about each instance's optimum. Every gap to a bound is taken to these figures."""

from m3e_bench.records import Run

_ROUNDING = 1e-9


def proven_bounds(run: Run) -> dict[str, float | None]:
    """Each case's bound, raised to the optimum where a search proved one.

    So equal results have equal gaps, whichever method gave the proof. A claim that another search of
    the run has beaten proves nothing.
    """
    bounds = {case.name: case.bound for case in run.cases}
    if not run.goal.bounded:  # they are the makespan's, and no gap is taken to them
        return bounds
    bounds |= {case.name: None for case in run.cases if case.objective != run.objective}
    results = [(row, row.value) for row in run.rows if row.status == "ok" and row.value is not None]
    best: dict[str, float] = {}
    for row, value in results:
        best[row.case] = min(value, best.get(row.case, value))
    for row, value in results:
        if row.proven_optimal and value <= best[row.case] * (1 + _ROUNDING):
            bounds[row.case] = max(value, bounds.get(row.case) or 0.0)
    return bounds
