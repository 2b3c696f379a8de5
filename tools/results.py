"""Trains every run behind docs/results.md, and rewrites that page's tables.

Run it as `python -m tools.results`. It does not train a finished run again.
"""

import argparse
import logging
import statistics
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxcap.checkpoints import latest_progress
from jaxcap.config_files import load_config
from jaxcap.devices import reuse_memory
from jaxcap.inference.evaluation import Evaluation, evaluate
from jaxcap.metrics.result import LABELS, Difference, Result, paired_test
from jaxcap.run import Run
from jaxcap.training.job import train
from tools.pages import rewrite, table

SCORES = ("bleu_4", "meteor", "rouge_l", "cider")
SEEDS = (0, 1, 2)
GRU = "flickr8k/global_local_gru"
GRU_ABLATION = ("train.epochs=2", "train.validations=1")  # a shorter schedule, on both sides
SYSTEMS = {
    "S2VT": "msrvtt900/s2vt",
    "DFS-CM": "msrvtt900/dfs_cm",
    "MRNet": "msrvtt900/mrnet",
    "EOLM-AN": "msrvtt900/eolm_an",
    "LSTM-GAN": "msrvtt900/lstm_gan",
    "Global-local GRU": GRU,
}
BEST = {"Best, video": "msrvtt900/best", "Best, image": "flickr8k/best"}
PLAIN_SEARCH = ("decode.beam_size=3", "decode.length_penalty=0", "decode.consensus=false")
NO_AIDS = ("train.label_smoothing=0", "train.averaging=0")
RESNET = "streams.appearance={backbone: resnet50, frames: null}"


class Ingredient(NamedTuple):
    text: str
    config: str
    training: tuple[str, ...] = ()
    decoding: tuple[str, ...] = PLAIN_SEARCH


INGREDIENTS = (
    Ingredient("The transformer on ResNet-50", "msrvtt900/transformer", (RESNET, *NO_AIDS)),
    Ingredient("SigLIP in its place", "msrvtt900/transformer", NO_AIDS),
    Ingredient("+ label smoothing and weight averaging", "msrvtt900/transformer"),
    Ingredient("+ self-critical training", "msrvtt900/best"),
    Ingredient("+ 5 beams, length penalty 1", "msrvtt900/best", (), ()),
    Ingredient(
        "The transformer on SigLIP's vector", "flickr8k/transformer", ("streams.grid=null",)
    ),
    Ingredient("+ its grid, at 4 x 4", "flickr8k/transformer"),
    Ingredient("+ self-critical training", "flickr8k/best"),
    Ingredient("+ 8 beams, length penalty 0.7", "flickr8k/best", (), ("decode.consensus=false",)),
    Ingredient("+ consensus", "flickr8k/best", (), ()),
)


class Claim(NamedTuple):
    """That a system beats the variant that `baseline` makes of it."""

    system: str
    text: str
    baseline: str
    score: str = "cider"


CLAIMS = (
    Claim("DFS-CM", "dense max beats sparse", "streams.appearance.pooling=sample", "bleu_4"),
    Claim("DFS-CM", "max is at least as good as mean", "streams.appearance.pooling=mean", "bleu_4"),
    Claim("MRNet", "3 references beat none", "model.tagger.references=0"),
    Claim("MRNet", "3 references beat a plain residual", "model.tagger.shortcut=residual"),
    Claim("EOLM-AN", "the gates help", "model.gates=false"),
    Claim("EOLM-AN", "the attention network helps", "model.attention_network=false"),
    Claim("LSTM-GAN", "the adversary beats as many likelihood steps", "model.adversarial.weight=0"),
    Claim("Global-local GRU", "both beat global alone", "model.features=global"),
    Claim("Global-local GRU", "both beat local alone", "model.features=local"),
    Claim("Global-local GRU", "two directions beat one", "model.bidirectional=false"),
)


class Outcome(NamedTuple):
    test: Result
    validation_cider: float
    stages: dict[str, dict[str, float]]  # the test figures of a tagger or a discriminator


Runner = Callable[..., Outcome]  # of a system's name and overrides


def trained(
    data: dict[str, list[str]], name: str, *overrides: str
) -> tuple[Run, Evaluation | None]:
    """`data` has the overrides that name each data set's files."""
    config = load_config(name, [*data[name.partition("/")[0]], *overrides])
    return train(config, config.model["name"])


def runner(data: dict[str, list[str]]) -> Runner:
    @cache
    def outcome(system: str, *overrides: str) -> Outcome:
        run, evaluation = trained(data, (SYSTEMS | BEST)[system], *overrides)
        stages = run.folder / "test" / "stages.json"
        return Outcome(
            evaluation.result,
            latest_progress(run.folder / "checkpoints").best_score,
            msgspec.json.decode(stages.read_bytes()) if stages.exists() else {},
        )

    return outcome


def ingredients_table(data: dict[str, list[str]]) -> str:
    rows, before = [], {}
    for text, name, training, decoding in INGREDIENTS:
        run, _ = trained(data, name, *training, "train.test=false")
        result, folder = evaluate(run, "validation", decoding).result, name.partition("/")[0]
        gain = difference(paired_test(result, before[folder])["cider"]) if folder in before else ""
        rows.append([folder, text, *(f"{100 * result[key]:.1f}" for key in SCORES), gain])
        before[folder] = result
    return table(rows, "Data", "Ingredient", *(LABELS[key] for key in SCORES), "Gain (95%)")


def difference(test: Difference) -> str:
    return "{:+.1f} ({:+.1f}, {:+.1f})".format(
        *(100 * x for x in (test.difference, *test.interval))
    )


def systems_table(outcome: Runner) -> str:
    rows, notes = [], []
    for system, name in (SYSTEMS | BEST).items():
        test, validation, stages = outcome(system)
        intervals = {
            key: "({:.1f}, {:.1f})".format(*(100 * x for x in pair))
            for key, pair in test.intervals().items()
        }
        cells = [f"{100 * test[key]:.1f} {intervals[key]}" for key in SCORES]
        rows.append([system, name.partition("/")[0], *cells, f"{100 * validation:.1f}"])
        for stage, figures in stages.items():
            shown = ", ".join(f"`{key}` {100 * value:.1f}" for key, value in figures.items())
            notes.append(f"- {system}'s {stage} on the test split: {shown}.")
    headers = "System", "Data", *(LABELS[key] for key in SCORES), "Validation CIDEr"
    legend = "Brackets hold 95% bootstrap intervals over the items."
    return "\n".join([table(rows, *headers), "", legend, "", *notes])


def seeds_text(outcome: Runner) -> str:
    video = [system for system, name in SYSTEMS.items() if name != GRU]
    best = max(video, key=lambda system: outcome(system).validation_cider)
    scores = [100 * outcome(best, f"seed={seed}").test["cider"] for seed in SEEDS]
    return (
        f"The best video system on validation is {best}. Its test CIDEr with seeds "
        f"{', '.join(map(str, SEEDS))} is {', '.join(f'{score:.1f}' for score in scores)}: "
        f"a mean of **{statistics.mean(scores):.1f}**."
    )


def claims_table(outcome: Runner) -> str:
    rows = []
    for claim in CLAIMS:
        both = GRU_ABLATION if SYSTEMS[claim.system] == GRU else ()
        ours, baseline = (
            outcome(claim.system, *both, *more).test for more in ([], [claim.baseline])
        )
        test = paired_test(ours, baseline)[claim.score]
        verdict = "holds" if test.difference > 0 else "reversed"
        rows.append(
            [
                f"{claim.system}: {claim.text}",
                f"`{claim.baseline}`",
                LABELS[claim.score],
                difference(test),
                f"{test.p_value:.3f}",
                " / ".join(f"{r.captions['distinct_share']:.0%}" for r in (ours, baseline)),
                verdict if test.p_value < 0.05 else "not shown",
            ]
        )
    return table(rows, "Claim", "Baseline", "Score", "Difference", "p", "Distinct", "Verdict")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--msrvtt900", type=Path, required=True, help="holds videodatainfo.json and videos/")
    add("--flickr8k", type=Path, required=True, help="holds the text files and images/")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxcap").setLevel(logging.INFO)
    reuse_memory()
    video, images = arguments.msrvtt900, arguments.flickr8k
    data = {
        "msrvtt900": [f"data.captions={video}/videodatainfo.json", f"data.media={video}/videos"],
        "flickr8k": [f"data.captions={images}/Flickr8k.token.txt", f"data.media={images}/images"],
    }
    outcome = runner(data)
    rewrite("results.md", "systems", systems_table(outcome))
    rewrite("results.md", "seeds", seeds_text(outcome))
    rewrite("results.md", "claims", claims_table(outcome))
    rewrite("results.md", "ingredients", ingredients_table(data))


if __name__ == "__main__":
    main()
