"""Compare speed and accuracy with YuNet, SCRFD-2.5G and older detectors.

A time is CPU time on one thread at the default threshold, as the median of alternating
rounds after a warm-up. A peer's baseline is the faster of its runtimes.
"""

import argparse
import contextlib
import io
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import lazy_loader
import numpy as np
from PIL import Image, ImageOps
from suite import accuracy, anonymization, transforms
from suite.datasets import (
    SHAPES,
    MissingDataError,
    Sample,
    get_stride,
    make_mosaic,
    read_dataset,
)
from suite.evaluation import (
    MIN_IOU,
    Detector,
    Evaluation,
    Metric,
    compute_iou,
    evaluate_dataset,
    make_metric,
)

from skfacebayes import _cli
from skfacebayes._kernels import INSTRUCTION_SET

peers = lazy_loader.load("peers")  # `floor` runs without the peers' libraries

FALSE_ALARM_LIMITS = {"WIDER FACE": (80, 807), "FDDB": (20, 200)}
N_ROUNDS, N_TIMED_IMAGES, BATCH_SIZE = 5, 60, 10
LABEL_POSITIONS = {"skfacebayes": ((-3, 5), "right"), "YuNet": ((4, -9), "left")}

type Calls = dict[tuple[str, str], Callable[[Any], object]]  # by name and runtime


def print_row(label: str, cells: Iterable[float | str]) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    print(f"{label:48}" + "".join(f"{text:>15}" for text in texts), flush=True)


def time_calls(title: str, calls: Calls, inputs: Sequence[Any]) -> dict[str, float]:
    """Print each call's milliseconds per input, and return the minimum of each name."""
    for call, item in itertools.product(calls.values(), inputs):
        call(item)  # compiles for each shape, and grows the heap
    seconds = {key: [0.0] * N_ROUNDS for key in calls}
    for round_index in range(N_ROUNDS):
        for batch in itertools.batched(inputs, BATCH_SIZE, strict=False):
            for key in list(calls)[:: -1 if round_index % 2 else 1]:
                start = time.process_time()
                for item in batch:
                    calls[key](item)
                seconds[key][round_index] += time.process_time() - start
    medians = {k: 1000 * statistics.median(s) / len(inputs) for k, s in seconds.items()}
    fastest = {
        name: min(value for key, value in medians.items() if key[0] == name)
        for name, _ in calls
    }
    baselines = [name for name in fastest if name in ("YuNet", "SCRFD-2.5G")]
    baselines = baselines or list(fastest)[-1:]
    columns = (f"x {name.partition(',')[0]}" for name in baselines)
    print_row(f"\n{title}, {len(inputs)} inputs".ljust(49), ["ms", *columns])
    for key, value in medians.items():
        speeds = (fastest[name] / value for name in baselines)
        print_row(", ".join(filter(None, key)), [value, *speeds])
    return fastest


def time_detectors(
    title: str, detectors: Iterable[Detector], images: Sequence[np.ndarray]
) -> dict[str, float]:
    return time_calls(title, {(d.name, d.runtime): d for d in detectors}, images)


def load_on_each_runtime(network: type, downscale: float = 1) -> list[Detector]:
    return [network(runtime, downscale) for runtime in peers.RUNTIMES]


def load_images(
    dataset: str, select: Callable[[int, int], bool] = lambda width, height: True
) -> list[np.ndarray]:
    """Load up to `N_TIMED_IMAGES` evenly spaced images whose size `select` accepts."""

    def is_selected(sample: Sample) -> bool:
        with Image.open(sample.image) as image:
            return select(*image.size)

    samples = list(filter(is_selected, read_dataset(dataset)))
    count = min(len(samples), N_TIMED_IMAGES)
    return [samples[i * len(samples) // count].load().image for i in range(count)]


@cache
def load_frames(name: str) -> list[np.ndarray]:
    """Load FDDB, the tops of WIDER FACE's images, or their left parts downscaled."""
    if name == "FDDB":
        return load_images(name)
    if name == "VGA":
        images = map(Image.fromarray, load_frames("1024x672"))
        resize = partial(Image.Image.resize, size=(640, 480), box=(0, 0, 896, 672))
        return [np.asarray(resize(image)) for image in images]
    images = load_images("WIDER FACE", lambda w, h: w >= 1024 and h >= 672)
    return [image[:672, :1024].copy() for image in images]


@cache
def load_detectors() -> list[Detector]:
    return [Detector(), peers.YuNet(), peers.Scrfd()]


def print_metrics(metrics: dict[str, Metric]) -> None:
    print_row("", (detector.name for detector in load_detectors()))
    for label, metric in metrics.items():
        print_row(label, map(metric, load_detectors()))


def compare_speed() -> None:
    """Time at default settings on 1024x672 frames, VGA frames and FDDB."""
    for name in "1024x672", "VGA", "FDDB":
        networks = (
            *load_on_each_runtime(peers.YuNet),
            *load_on_each_runtime(peers.Scrfd),
        )
        time_detectors(name, [Detector(), *networks], load_frames(name))


def compare_settings() -> None:
    """Time of wider searches, and of the model without its attribute stages."""
    model = Detector().model
    detectors = [
        Detector("max_tilt=180", max_tilt=180),
        Detector("min_size=12", min_size=12),
        Detector(
            "no landmarks or tight boxes", replace(model, stages=model.stages[:-2])
        ),
        Detector("default"),
    ]
    for name in "1024x672", "FDDB":
        time_detectors(name, detectors, load_frames(name))


def compare_sizes() -> None:
    """Time on mosaics and on large photographs, also with min_size=60."""
    n_repeats = {"thumbnail": 50, "VGA": 10, "1 MP": 10, "12 MP": 2}
    inputs = {name: [make_mosaic(SHAPES[name])] * n for name, n in n_repeats.items()}
    for name, images in inputs.items():
        detectors = Detector(), *load_on_each_runtime(peers.YuNet)
        time_detectors(name, detectors, images)
    detectors = (
        Detector("min_size=60", min_size=60),
        *load_on_each_runtime(peers.YuNet, 5),
    )
    inputs = {name: inputs[name] for name in ("1 MP", "12 MP")}
    inputs["HELEN"] = load_images("HELEN", lambda w, h: 1e6 <= w * h < 12.5e6)
    for name, images in inputs.items():
        time_detectors(f"{name}, YuNet downscaled 5x", detectors, images)


def compare_jpegs() -> None:
    """Time of `detect --min-size 60` on 12 MP JPEGs, and of OpenCV with YuNet."""
    cv2, model = peers.cv2, os.environ.get("SKFACEBAYES_MODEL", "default")

    def run_command(directory: str) -> None:
        options = "--min-size=60", "--workers=1", f"--model={model}"
        with contextlib.redirect_stdout(io.StringIO()):
            assert _cli.main(["detect", directory, *options]) == 0

    def decode_and_detect(detector: Detector, directory: str) -> None:
        for path in Path(directory).iterdir():
            quarter_size = cv2.imread(path, cv2.IMREAD_REDUCED_COLOR_4)
            detector(cv2.cvtColor(quarter_size, cv2.COLOR_BGR2RGB))

    calls: Calls = {("skfacebayes detect", ""): run_command}
    for detector in load_on_each_runtime(peers.YuNet):
        calls[detector.name, detector.runtime] = partial(decode_and_detect, detector)
    images = sorted(load_images("HELEN", lambda w, h: w * h > 3e6), key=np.size)[-12:]
    with tempfile.TemporaryDirectory() as directory:
        for index, image in enumerate(map(Image.fromarray, images)):
            size = (4000, 3000) if image.width > image.height else (3000, 4000)
            ImageOps.fit(image, size).save(Path(directory, f"{index}.jpg"), quality=92)
        time_calls(f"A directory of {len(images)} files", calls, [directory])


def measure_tradeoff(dataset: str, detectors: list[Detector]) -> dict[str, list[float]]:
    """Print and return each name's time and its recall at `FALSE_ALARM_LIMITS`."""
    frames = "FDDB" if dataset == "FDDB" else "1024x672"
    times = time_detectors(frames, detectors, load_frames(frames))
    limits, points = FALSE_ALARM_LIMITS[dataset], {}
    columns = (
        "x YuNet",
        *(f"at {limit}" for limit in limits),
        "by default",
        "false alarms",
    )
    print_row(f"{dataset}, recall", columns)
    for detector in detectors:
        if (name := detector.name) not in points:
            result = evaluate_dataset(detector, dataset, None)
            recalls = [result.compute_recall_at(limit) for limit in limits]
            points[name] = [times[name], *recalls]
            default = (
                result.compute_recall(),
                result.count_false_alarms() * get_stride(),
            )
            print_row(name, [times["YuNet"] / times[name], *recalls, *default])
    return points


def compare_tradeoff(plot_path: Path | None) -> None:
    """Recall against time, by min_size and by YuNet's downscaling; see --plot."""
    from matplotlib.figure import Figure

    figure = Figure((10, 7), layout="constrained")
    for column, dataset in zip(
        figure.subplots(2, 2).T, FALSE_ALARM_LIMITS, strict=True
    ):
        detectors = [Detector()]
        for size in 16, 24, 32, 40, 60:
            detectors.append(Detector(f"skfacebayes, {size} px", min_size=size))
        for downscale in 1, 1.5, 2, 3, 4:
            detectors += load_on_each_runtime(peers.YuNet, downscale)
        curves = defaultdict(list)
        for name, point in measure_tradeoff(dataset, detectors).items():
            family, _, setting = name.partition(", ")
            curves[family].append((*point, setting.removeprefix("downscaled ")))
        for index, ax in enumerate(column):
            for family, curve in curves.items():
                times, *recalls, settings = zip(*sorted(curve), strict=True)
                ax.plot(times, recalls[index], "o-", label=family)
                offset, side = LABEL_POSITIONS[family]
                style = {"size": 7, "ha": side, "textcoords": "offset points"}
                for *xy, setting in zip(times, recalls[index], settings, strict=True):
                    ax.annotate(setting or "default", xy, offset, **style)
            limit = FALSE_ALARM_LIMITS[dataset][index]
            ax.margins(x=0.15, y=0.1)
            ax.set(ylabel=f"recall at {limit} false alarms (%)", xlim=0)
            ax.grid(alpha=0.3)
        column[0].set_title(dataset)
        column[1].set_xlabel("CPU time per image (ms)")
    figure.axes[0].legend(loc="lower right")
    if plot_path:
        figure.savefig(plot_path, dpi=100)


def compare_classics() -> None:
    """Time and recall of older detectors on FDDB. Slow; use --every 5."""
    detectors = [
        Detector(), *load_on_each_runtime(peers.YuNet), peers.OpenCvYuNet(),
        peers.DlibHog(0), peers.DlibHog(1), peers.HaarCascade(1.3),
        peers.HaarCascade(1.1), peers.LbpCascade(),
    ]  # fmt: skip
    measure_tradeoff("FDDB", detectors)


def compare_robustness() -> None:
    """Recall on FDDB's portraits after transforms, and behind thin occluders."""
    _, yunet, _ = load_detectors()

    def crop_around_nose(sample: Sample) -> Sample:
        """FDDB has no landmarks, so YuNet locates the nose in the full image."""
        detections = yunet(sample.image)
        is_match = compute_iou(sample.boxes[0], detections.boxes) >= MIN_IOU
        noses = detections.landmarks[is_match, 2] + 0.5
        return transforms.crop_face(sample, noses[0] if len(noses) else None)

    metric = make_metric(
        "portraits", Evaluation.compute_recall, transform=crop_around_nose
    )
    print_metrics(accuracy.Robustness.metrics | {"cropped around the nose": metric})


def compare_thresholds() -> None:
    """The thresholds that give as many false alarms as YuNet's 0.6 and 0.9."""
    for dataset, threshold in itertools.product(FALSE_ALARM_LIMITS, (0.6, 0.9)):
        ours, yunet = (evaluate_dataset(d, dataset, None) for d in load_detectors()[:2])
        false_alarms = yunet.curve.at_threshold(threshold)[1] * get_stride()
        label = f"{dataset}, YuNet at {threshold}: {false_alarms} false alarms"
        print_row(label, [ours.find_threshold(false_alarms)])


def check_floor() -> None:
    """Fail if a bundled model's recall is below its floor. Needs no peer."""
    detector = Detector()
    for dataset, false_alarms, min_recall, options in [
        ("FDDB", 20, 90, {"min_size": 18}),
        ("FDDB", 200, 96, {"min_size": 18}),
        ("FDDB", 200, 91, {"views": "frontal", "max_tilt": 0}),
        ("profile", 25, 97, {}),
        ("profile", 25, 80, {"model": "paper-profile", "min_size": 60}),
        ("yaw00", 1, 97, {"model": "paper-frontal", "min_size": 60}),
    ]:
        evaluation = evaluate_dataset(detector, dataset, None, **options)
        recall = evaluation.compute_recall_at(false_alarms)
        print(f"{dataset} {options}, at {false_alarms}: {recall:.2f}")
        if recall < min_recall:
            sys.exit(f"recall {recall:.2f} is below the floor of {min_recall}")


def main() -> None:
    reports = {
        name: (partial(print_metrics, benchmark.metrics), benchmark.__doc__)
        for name, benchmark in {
            "recall": accuracy.Recall,
            "ap": accuracy.AveragePrecision,
            "subgroups": accuracy.Subgroups,
            "false-alarms": accuracy.FalseAlarms,
            "yaw": accuracy.Yaw,
            "landmarks": accuracy.Landmarks,
            "cmu-mit": accuracy.CmuMit,
            "blur": anonymization.Masking,
        }.items()
    }
    for function in (
        compare_robustness, compare_thresholds, compare_speed, compare_settings,
        compare_sizes, compare_jpegs, compare_classics, check_floor,
    ):  # fmt: skip
        reports[function.__name__.partition("_")[2]] = function, function.__doc__
    reports["tradeoff"] = (
        lambda: compare_tradeoff(options.plot),
        compare_tradeoff.__doc__,
    )

    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="reports:\n" + "\n".join(f"  {n:14}{r[1]}" for n, r in reports.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("reports", nargs="+", choices=reports, metavar="REPORT")
    parser.add_argument("--plot", type=Path, help="the image file that tradeoff writes")
    parser.add_argument(
        "--cutoff", type=float, help="YuNet's and SCRFD's lowest score (default: 0.05)"
    )
    settings = {
        "data": "the directory of test/ and peers/",
        "photos": "the directory of wider.csv and the other photographs",
        "cmu_mit": "the directory of CMU+MIT",
        "model": "a model file, or a bundled model's name",
        "every": "use one image in EVERY, and divide false alarm limits by it",
    }
    for name, description in settings.items():
        description += f" (default: $SKFACEBAYES_{name.upper()})"
        parser.add_argument(f"--{name.replace('_', '-')}", help=description)
    options = parser.parse_intermixed_args()
    for name in settings:
        if value := getattr(options, name):
            os.environ[f"SKFACEBAYES_{name.upper()}"] = value
    if options.cutoff is not None:
        peers.YuNet.min_threshold = peers.Scrfd.min_threshold = options.cutoff

    print(f"Kernels: {INSTRUCTION_SET}")
    for name in options.reports:
        run_report, description = reports[name]
        print(f"\n== {name}: {description}", flush=True)
        try:
            run_report()
        except MissingDataError as error:
            parser.error(f"{error}, and the report {name} needs it or its option")


if __name__ == "__main__":
    main()
