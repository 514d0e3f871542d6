"""The command line: arguments only. Heavy imports wait until the arguments are known to be good."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import aetlab
from aetlab.models.names import NAMED, OTHER_NAMES, member_names
from aetlab.support.errors import AetlabError, refuse_any
lazy from aetlab.api import run_job
lazy from aetlab.attacks.choosing import configured
lazy from aetlab.data import samples
lazy from aetlab.data.labels import checked_templates, given_classes
lazy from aetlab.lab.bench import bench, bench_generation
lazy from aetlab.lab.project import init
lazy from aetlab.lab.reproduce import validate
lazy from aetlab.report import saved
lazy from aetlab.report.agreement import NothingToCompare
lazy from aetlab.runs.job import Job
lazy from aetlab.store.entries import Store
lazy from aetlab.support.yaml_text import parse_yaml

DISAGREES = 1  # The exit code. Bad input has 2.
MODELS = f"{', '.join(NAMED)}, {OTHER_NAMES}"
IMAGES = "the folder of photos, if they are not beside or below the annotation file"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="aetlab", description="Measure how adversarial examples transfer between models."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(handler=run)
        return sub.add_argument

    def cluster_options(add: Any) -> None:
        add("--workers", type=int, metavar="N", help="start N local Dask workers, one for each GPU")
        add("--scheduler", metavar="ADDRESS", help="join a running Dask cluster")

    def class_options(add: Any) -> None:
        add("--classes", metavar="A,B|FILE", help="names for the labels' indices, if the model and the data have none")
        add("--template", action="append", dest="templates", metavar="TEXT", help="a dual encoder's prompt, with {}")

    add = command("attack", _attack, "craft adversarial examples on a source model")
    add("data", metavar="DATA", help="an annotation file, a folder, or demo, flickr30k or coco")
    add("--source", required=True, metavar="MODEL", help=f"{MODELS}; a,b is an ensemble")
    add(
        "--attack", required=True, metavar="NAME", help="swift, sa-aet, fapa, apgd, ..., or your own as module:function"
    )
    add("--out", required=True, metavar="DIR", help="where images/ and pairs.json go")
    add("--limit", type=int, metavar="N", help="attack N images (default: all)")
    add("--offset", type=int, default=0, metavar="K", help="skip the first K images")
    add("--seed", type=int, default=0, metavar="S")
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="for example eps=4/255")
    add("--images", metavar="DIR", help=IMAGES)
    add("--batch-size", type=int, metavar="N", help="images attacked at once (default: by memory)")
    class_options(add)
    cluster_options(add)

    add = command("evaluate", _evaluate, "score saved examples on target models, and write results.csv")
    add("run", metavar="DIR")
    add("--targets", required=True, metavar="MODEL,MODEL", help=MODELS)
    add("--data", help="the clean gallery, for pairs that another program made")
    add("--images", metavar="DIR", help=IMAGES)
    add("--eps", help="the image budget of another program's pairs (default: 8/255, or 16/255 for classifiers)")
    add("--substitutes", choices=["aligned", "released"], help="released lets several words replace one")
    add(
        "--baseline",
        choices=["framed", "original"],
        default="framed",
        help="clean is the source's crop, or the whole photo",
    )
    add("--shortlist", type=int, metavar="K", help="how many items ALBEF, TCL and BLIP rerank")
    class_options(add)
    cluster_options(add)

    add = command("compare", _compare, "one evaluated run minus another, paired; or whether two reports agree")
    add("first", metavar="DIR")
    add("second", metavar="DIR", nargs="?")
    add("--targets", metavar="A,B", help="compare two models instead: A in the first run, B in the second or the same")

    for name, run, summary in [
        ("reproduce", _reproduce, "run the notebooks and render them"),
        ("validate", _validate, "re-run rendered notebooks on an empty store, and check their numbers"),
    ]:
        add = command(name, run, summary)
        add("--profile", default="demo", metavar="NAME_OR_FILE", help="smoke, demo, bench, paper or a YAML file")
        add("--only", action="append", metavar="NOTEBOOK", help="for example 04_main_tables, or just 04")
        add("--data", metavar="DIR", help="the folder in which the profile finds its data sets")
        add("--out", metavar="DIR", help="the report's folder (default: outputs/PROFILE)")
        if name == "reproduce":
            cluster_options(add)
            add("--plan", dest="plan_only", action="store_true", help="print the jobs, downloads and time, and stop")
            replay = "rebuild the report from the profile's shipped scores, or from those of the report in DIR"
            add("--replay", nargs="?", const=True, default=False, metavar="DIR", help=replay)

    add = command("init", _init, "copy the notebooks, profiles and manual to a folder, to edit and reproduce there")
    add("folder", metavar="DIR")

    add = command("prepare", _prepare, "make one of bench's samples from its public download")
    add("name", metavar="NAME", help="flickr8k, imagenet or refcoco+")
    add("--annotations", required=True, metavar="FILE", help="its captions or labels; for refcoco+, their folder")
    add("--images", required=True, metavar="DIR", help="a folder with its photos anywhere below")
    add("--data", metavar="DIR", help="the data folder to write to (default: ./data)")

    add = command("store", _store, "show the size of the result store")
    add("--clear", action="store_true", help="then empty it; run folders, downloads and paid replies stay")

    add = command("bench", _bench, "time each attack on this machine")
    add("--source", default="clip-vit-b16", metavar="MODEL")
    add("--data", default="demo")
    add("--describer", metavar="MODEL", help="time this image-to-text model instead of attacks")
    add("--attacks", metavar="NAME,NAME", help="default: all")
    add("--limit", type=int, metavar="N", help="images to time (default: one batch)")
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE")
    return parser


def _settings(assignments: Sequence[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise AetlabError(f"--set takes KEY=VALUE, as in eps=8/255, not '{assignment}'.")
        settings[key.strip().replace("-", "_")] = parse_yaml(text, f"--set {key}") if text.strip() else ""
    return settings


def _check_counts(options: dict[str, Any]) -> None:
    for name, least in {"limit": 1, "offset": 0, "batch_size": 1, "workers": 1}.items():
        if options.get(name) is not None and options[name] < least:
            raise AetlabError(f"--{name.replace('_', '-')} must be {least} or more, not {options[name]}.")


def _need_folders(*names: str) -> None:
    missing = [f"{name} is not a folder" for name in names if not Path(name).expanduser().is_dir()]
    refuse_any(missing, "Give what `aetlab attack ... --out DIR` wrote, or a folder of images")


def _attack(workers: int | None, scheduler: str | None, out: str, batch_size: int | None, **options: Any) -> None:
    recipe = configured(options.pop("attack"), _settings(options.pop("set")))
    member_names(options["source"])
    options["classes"] = given_classes(options["classes"])
    options["templates"] = checked_templates(options["templates"])
    options["data"] = aetlab.load_data(options["data"], options["images"])

    with aetlab.cluster(workers, scheduler):
        run = run_job(Job(recipe=recipe, **options), out, batch_size)
    cost = "{gradient_passes:g} gradient and {forward_passes:.3g} forward passes, {seconds:.1f} s"
    print(f"Wrote {len(run.pairs)} examples to {run.folder}. Per image: {cost.format_map(run.record['per_image'])}.")


def _evaluate(workers: int | None, scheduler: str | None, **options: Any) -> None:
    member_names(options["targets"])
    _need_folders(options["run"])
    with aetlab.cluster(workers, scheduler):
        print(aetlab.evaluate(**options))


def _compare(first: str | Path, second: str | None = None, targets: str | None = None) -> int:
    _need_folders(str(first), second or str(first))
    print(table := aetlab.compare(first, second, targets))
    return DISAGREES if "agrees" in table.data and not table.data["agrees"].all() else 0


def _reproduce(**options: Any) -> int:
    folder = aetlab.reproduce(**options)
    if options["plan_only"]:
        return 0
    print(f"The report is {folder / 'index.html'}")
    if options["replay"]:
        return 0
    try:
        return _compare(folder) if saved.notebooks_in(folder / saved.SCORES) else 0
    except NothingToCompare as reason:
        print(reason)
        return 0


def _validate(**options: Any) -> None:
    validate(**options)


def _init(folder: str) -> None:
    print(f"In {init(folder)}, `aetlab reproduce` runs your copies, and `jupyter lab` opens them.")


def _prepare(name: str, annotations: str, images: str, data: str | None) -> None:
    folder = samples.prepare(name, annotations, images, data)
    print(f"Wrote {folder}. {samples.likeness(name, *samples.loaded(name, folder))}")


def _store(clear: bool) -> None:
    store = Store()
    sizes = store.sizes()
    sizes["all"] = (sum(files for files, _ in sizes.values()), sum(size for _, size in sizes.values()))
    print(
        store.root,
        *(f"{kind:>16} {files:>10,} files {size / 1e6:>12,.1f} MB" for kind, (files, size) in sizes.items()),
        sep="\n",
    )
    if clear:
        store.clear()
        print("Cleared.")


def _bench(describer: str | None, **options: Any) -> None:
    member_names(describer or options["source"])
    settings = _settings(options.pop("set"))

    if describer:
        print(bench_generation(describer, options["data"], options["limit"]))
    else:
        print(bench(settings=settings, **options))


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    logging.basicConfig(format="%(message)s")
    try:
        _check_counts(options)
        return options.pop("handler")(**options) or 0
    except AetlabError as error:
        print(f"aetlab: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\naetlab: stopped. Finished work is stored; the same command resumes.", file=sys.stderr)
        return 130
