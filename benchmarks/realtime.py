"""The online schedulers side by side. It prints the tables on streams in docs/results.md.

python benchmarks/realtime.py v2-test v2-held-out           # realtime-v2; also `v2-validation`
python benchmarks/realtime.py test held-out proportional    # the realtime suite; also `validation`
python benchmarks/realtime.py tardiness antt long           # other objectives; the tail of longer streams
python benchmarks/realtime.py xrbench trace bursts          # what no scheduler was fitted on
python benchmarks/realtime.py speed                         # ratios within one run, on one core
"""

import argparse
import dataclasses
import itertools
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from agents import make_solver
from agents.online.priorities import RULES
from agents.online.scheduler import played_out
from benchmarks.speed import microseconds
from m3e_bench.evaluation.methods import parse_method
from m3e_bench.intervals import RESAMPLES
from m3e_bench.suites import load_suite
from m3e_bench.suites.broad import seconds_busy
from m3e_bench.suites.streams import CHIPS
from m3e_env import Scenario, ScenarioGenerator, Tenant, read_scenario, simulate
from m3e_env.analysis import answers
from m3e_env.problem.objectives import TARDINESS, mean_over_requests
from tests.reference import plain_tables, request_loop

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NAMED = [*RULES, *(f"{rule}:hopeless_last=true" for rule in RULES)]
POLICY, TUNED = "online-policy", "tuned-rule"
ONLINE = [*NAMED, TUNED, POLICY]
SOME = 0.1  # outside the suite, the load grows until `edf` misses this share


def served(name, instance, objective="misses"):
    """What the schedule gives its requests, and the seconds that finding it took."""
    method = parse_method(name)
    solver = make_solver(method.solvers[0], **method.options)
    result = solver.solve(instance, method.samples or 1, objective=objective, progress=False)
    return answers(simulate(instance, result.mapping)), result.seconds


def played(solver, instance, objective="misses"):
    """A finished episode. Its value needs no mapping, which takes longer to make for a whole trace."""
    episode = solver.episode_of(instance, objective)
    played_out(episode, solver.player(instance, objective, np.random.default_rng(0)))
    return episode


def lateness(name, instance, objective="misses"):
    """The objective, the tardiness and the tail, from the episode alone."""
    method, graph = parse_method(name), instance.graph
    episode = played(make_solver(method.solvers[0], **method.options), instance, objective)
    ends = episode.state.requests["end"][0].copy()
    slowdowns = ((ends - graph.arrival) / graph.alone)[np.isfinite(ends)]
    tail = np.quantile(np.maximum(slowdowns, 1.0), 0.99, method="inverted_cdf") if len(slowdowns) else 1.0
    return episode.values[0], mean_over_requests(TARDINESS, graph, ends), tail


def ratio(values, baseline):
    """Of the means, with a paired 95% bootstrap interval."""
    resamples = np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    low, high = np.quantile(values[resamples].mean(axis=1) / baseline[resamples].mean(axis=1), [0.025, 0.975])
    return f"{values.mean() / baseline.mean():.2f} [{low:.2f}, {high:.2f}]"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def suite_table(suite, split, names, sharing="fair"):
    cases = load_suite(suite, split).cases
    instances = [dataclasses.replace(case.instance, sharing=sharing) for case in cases]

    def figures(name, instance):
        found, seconds = served(name, instance)
        return (
            found.misses,
            found.tardiness,
            found.p99_slowdown,
            max(each.missed for each in found.tenants),
            seconds,
        )

    found = {name: np.array([figures(name, each) for each in instances]) for name in names}
    tuned = found[TUNED][:, 0]
    heading("scheduler", "missed", f"of `{TUNED}`'s", "tardiness", "tail", "worst tenant", "ms a stream")
    if cases[0].best_known is not None:
        best = np.array([case.best_known for case in cases])
        row("best known", f"{best.mean():.2%}", ratio(best, tuned), *[""] * 4)
    for name in sorted(names, key=lambda name: found[name][:, 0].mean()):
        missed, tardiness, tail, worst, seconds = found[name].mean(axis=0)
        others = f"{tardiness:.3f}", f"{tail:.1f}", f"{worst:.1%}", f"{1e3 * seconds:.2f}"
        row(f"`{name}`", f"{missed:.2%}", ratio(found[name][:, 0], tuned), *others)
    print()
    heading("streams", f"`{TUNED}`", f"`{POLICY}`")
    settings = [case.name.split()[:-1] for case in cases]
    for kind in dict.fromkeys(itertools.chain(*settings)):
        among = [kind in each for each in settings]
        row(kind, *(f"{found[name][among, 0].mean():.1%}" for name in (TUNED, POLICY)))


def against_the_rules(label, found):
    """`found` has each scheduler's values. The named rule is the best one, picked afterwards."""
    best = min(NAMED, key=lambda name: found[name].mean())
    cells = [f"{found[name].mean():.3f}, {ratio(found[POLICY], found[name])}" for name in (TUNED, best)]
    row(
        label,
        f"{found[POLICY].mean():.3f}",
        cells[0],
        f"`{best.replace(':hopeless_last=true', '*')}` {cells[1]}",
    )


def rules_heading():
    heading("streams", f"`{POLICY}`", f"`{TUNED}`, and the policy over it", "the best named rule, likewise")


def objective_table(objective):
    rules_heading()
    for suite, split in itertools.product(("realtime-v2", "realtime"), ("test", "held-out")):
        instances = [case.instance for case in load_suite(suite, split).cases]
        instances = [each for each in instances if objective != "antt" or "dropping" not in each.features]
        found = {
            name: np.array([lateness(name, each, objective)[0] for each in instances]) for name in ONLINE
        }
        against_the_rules(f"`{suite}` {split}", found)


def bursts_table(draws=5):
    """Four models in bursts of 8, at twice what the cores or the memory can take, and due at `3x`."""
    rules_heading()
    models = ("mobilenet_v2", "resnet50", "vit", "bart:sequence_length=32")
    for jobs, late in itertools.product(("auto", "layers"), ("run", "drop")):
        instances = []
        for chip in CHIPS.values():
            options = {"arrivals": "bursty", "deadline": "3x", "late": late, "jobs": jobs}
            tenants = [Tenant(model, model, rate=1, **options) for model in models]
            runs = ScenarioGenerator(Scenario(tenants), chip).tenant_jobs.values()
            rate = 2 / sum(seconds_busy(each.run) for each in runs)
            scenario = Scenario([each.changed(rate=rate) for each in tenants], duration=50 / rate)
            instances += map(ScenarioGenerator(scenario, chip), range(draws))
        found = {name: np.array([lateness(name, each)[0] for each in instances]) for name in ONLINE}
        against_the_rules(f"`jobs={jobs}`, `late={late}`", found)


def long_table(names, draws=3):
    """The tail of `serving` below overload, over as many requests in short streams as in the long ones."""

    def tail(name, instances):
        slowdowns = [served(name, each)[0].requests.slowdown for each in instances]
        return np.quantile(np.concatenate(slowdowns), 0.99)

    short, long = (
        ScenarioGenerator(read_scenario("serving", duration=seconds), "S2", bandwidth=16, jobs=8, split=1)
        for seconds in (1, 10)
    )
    streams = [short(seed) for seed in range(10 * draws)], [long(seed) for seed in range(draws)]
    heading("scheduler", "tail, 1 s", "10 s", "ratio")
    for name in names:
        first, second = (tail(name, instances) for instances in streams)
        row(f"`{name}`", f"{first:.1f}", f"{second:.1f}", f"{second / first:.2f}")


def outside_table(settings):
    """Each setting is a label, and its instances at ever higher loads, each with a label of its own."""
    heading("setting", "load", "`edf`", "best named rule", f"`{TUNED}`", f"`{POLICY}`")
    rows = []
    for label, loads in settings:
        load, instance = next(each for each in loads if lateness("edf", each[1])[0] >= SOME)
        rows.append({name: lateness(name, instance) for name in ONLINE})
        shown_row(label, load, rows[-1])
    shown_row("mean", "", {name: np.mean([each[name] for each in rows], axis=0) for name in rows[0]})
    print()
    rules_heading()
    against_the_rules("all", {name: np.array([each[name][0] for each in rows]) for name in ONLINE})


def shown_row(label, load, found):
    """Each cell has the percent missed, the tardiness and the tail."""
    cells = {name: f"{100 * each[0]:.1f}, {each[1]:.2f}, {each[2]:.1f}" for name, each in found.items()}
    best = min(NAMED, key=lambda name: found[name][0])
    short = best.replace(":hopeless_last=true", "*")
    row(label, load, cells["edf"], f"{cells[best]} `{short}`", cells[TUNED], cells[POLICY])


def xrbench():
    def slower_and_slower(instance):
        """The clock and the memory slow down alike, so only the cycles in a second change."""
        for speed in (2 ** (-step / 4) for step in itertools.count(-8)):
            requests = [
                dataclasses.replace(r, arrival=r.arrival * speed, deadline=r.deadline * speed)
                for r in instance.requests
            ]
            yield f"{speed:.2f} GHz", dataclasses.replace(instance, requests=requests, clock_ghz=speed)

    for path in sorted((DATA / "xrbench").glob("*.m")):
        scenario = read_scenario(path)
        for chip in CHIPS.values():
            yield f"{path.stem}, {chip.name}", slower_and_slower(scenario.instance(chip, jobs="layers"))


def trace():
    def faster_and_faster(models, chip):
        for speedup in (4**step for step in itertools.count()):
            tenants = [
                Tenant(model, model, trace=times[turn :: len(models)], speedup=speedup, deadline="3x")
                for turn, model in enumerate(models)
            ]
            yield f"{speedup}× as fast", Scenario(tenants).instance(chip, jobs="layers")

    times = Tenant("all", "resnet50", trace=DATA / "traces" / "AzureLLMInferenceTrace_code.csv").trace
    for models, chip in itertools.product(
        (["resnet50"], ["resnet50", "mobilenet_v2", "bert"]), CHIPS.values()
    ):
        yield f"{' + '.join(models)}, {chip.name}", faster_and_faster(models, chip)


def speed():
    """Whole episodes, from laying the instance out to the mapping, beside Python scoring that mapping."""
    instances = [case.instance for case in load_suite("realtime", "validation").cases[:18]]
    jobs = sum(instance.num_jobs for instance in instances)
    heading("scheduler", "µs a job", "of the Python loop's time", "µs a decision")
    for name in (POLICY, TUNED, "edf", "rolling-magma"):
        solver = make_solver(name)
        results = [solver.solve(instance, objective="misses") for instance in instances]
        plain = [(plain_tables(r.instance), r.mapping.queues, r.mapping.not_before) for r in results]

        def episodes(solver=solver):
            return [played(solver, instance).mapping(0).queues for instance in instances]

        ours = microseconds(episodes, jobs, repeats=1 if name == "rolling-magma" else 5)
        python = microseconds(lambda plain=plain: [request_loop(*each) for each in plain], jobs, repeats=3)
        decision = np.mean([result.details["decision_seconds"] for result in results])
        row(f"`{name}`", f"{ours:.2f}", f"{ours / python:.2f}", f"{1e6 * decision:.2f}")


def main():
    def table_of(suite, split, sharing="fair"):
        others = [
            f"{POLICY}:lookahead=1200",
            "rolling-magma",
            "magma:samples=1000",
            "magma-plus:samples=1000",
        ] * flags.searches
        suite_table(suite, split, ONLINE + others, sharing)

    splits = ("validation", "test", "held-out")
    tables = {
        **{f"v2-{split}": lambda split=split: table_of("realtime-v2", split) for split in splits},
        **{split: lambda split=split: table_of("realtime", split) for split in splits},
        "proportional": lambda: table_of("realtime", "test", "proportional"),
        "tardiness": lambda: objective_table("tardiness"),
        "antt": lambda: objective_table("antt"),
        "long": lambda: long_table(ONLINE),
        "bursts": bursts_table,
        "xrbench": lambda: outside_table(xrbench()),
        "trace": lambda: outside_table(trace()),
        "speed": speed,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", choices=list(tables))
    parser.add_argument(
        "--searches", action="store_true", help="add look-ahead and the MAGMAs to a suite's table"
    )
    flags = parser.parse_args()
    if {"xrbench", "trace"} & set(flags.tables) and not DATA.is_dir():
        parser.error(f"those tables need the reference data in {DATA}")
    for name in flags.tables:
        print(f"\n{name}\n")
        tables[name]()


if __name__ == "__main__":
    main()
