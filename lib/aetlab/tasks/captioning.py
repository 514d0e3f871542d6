"""Caption metrics, all from pycocoevalcap."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any
from unittest import mock

import numpy as np

CAPTION_PROMPT = "Write a caption for this image in one short sentence."  # For chat models.
CAPTION_TOKENS = 32
METRICS = ("bleu4", "meteor", "rouge_l", "cider", "spice")
CORPUS_METRICS = ("bleu4", "meteor")  # Not means of per-image scores.
JACKKNIFE_GROUPS = 30
Sentences = dict[int, list[str]]


def unavailable() -> dict[str, str]:
    """The metrics that cannot run here, each with its reason."""
    version = None
    if shutil.which("java"):  # On macOS it exists even when Java does not.
        said = subprocess.run(["java", "-version"], capture_output=True, text=True, check=False).stderr
        version = re.search(r'version "(?:1\.)?(\d+)', said)
    if version is None:
        return dict.fromkeys(METRICS, "pycocoevalcap's tokenizer needs Java, which environment.yml installs")
    reasons = []
    if int(version[1]) > 14:
        reasons.append(f"it needs Java 8 to 14, not {version[1]} (environment.yml installs 11)")
    # Left to itself, pycocoevalcap would fetch this program over plain HTTP and run it.
    if not (files("pycocoevalcap") / "spice/lib/stanford-corenlp-3.6.0-models.jar").is_file():
        reasons.append("it needs CoreNLP, which `python -m pycocoevalcap.spice.get_stanford_models` downloads")
    return {"spice": " and ".join(reasons)} if reasons else {}


def tokenize(sentences: Mapping[int, Sequence[str]]) -> Sentences:
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    # It works by lines, so any line break would shift all later captions. METEOR's fields end at bars.
    lines = {
        key: [{"caption": " ".join(s.replace("|", " ").split())} for s in texts] for key, texts in sentences.items()
    }
    # It reports its speed on stderr, and has no option against that.
    with mock.patch("subprocess.Popen", functools.partial(subprocess.Popen, stderr=subprocess.DEVNULL)):
        found = PTBTokenizer().tokenize(lines)
    return {key: found.get(key, [""]) for key in sentences}  # It drops empty lines at the end.


class Scorer:
    """Scores several sets of captions against one gallery's references."""

    def __init__(self, references: Mapping[int, Sequence[str]]) -> None:
        self._written = references

    @functools.cached_property
    def _references(self) -> Sentences:
        return tokenize(self._written)

    @functools.cached_property
    def _meteor(self) -> Any:
        from pycocoevalcap.meteor.meteor import Meteor

        # It prints its numbers in Java's language, and reads them back in English.
        options = os.environ.get("_JAVA_OPTIONS", "") + " -Duser.language=en -Duser.country=US"
        with mock.patch.dict(os.environ, _JAVA_OPTIONS=options):
            meteor = Meteor()
        once = functools.cache(meteor._stat)  # The jackknife asks for each sentence thirty times.
        meteor._stat = lambda caption, references: once(caption, tuple(references))
        return meteor

    def close(self) -> None:
        """Stops METEOR's Java process."""
        if meteor := vars(self).pop("_meteor", None):
            del meteor._stat

    def score(self, captions: Mapping[int, str], metrics: Sequence[str]) -> dict[str, np.ndarray]:
        """For each metric, a value for each image. Their mean is pycocoevalcap's score of the set."""
        ours = tokenize({image: [caption] for image, caption in captions.items()})
        return {
            metric: self._jackknife(metric, ours) if metric in CORPUS_METRICS else self._each(metric, ours)
            for metric in metrics
        }

    def _each(self, metric: str, ours: Sentences) -> np.ndarray:
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.rouge.rouge import Rouge
        from pycocoevalcap.spice.spice import Spice

        theirs = {image: self._references[image] for image in ours}
        if metric == "cider":  # Its word weights come from the references, so it is shown the whole gallery.
            _, scores = Cider().compute_score(self._references, {i: ours.get(i, [""]) for i in self._references})
            by_image = dict(zip(self._references, scores, strict=True))
        elif metric == "spice":
            _, scores = Spice().compute_score(theirs, ours)
            by_image = {image: score["All"]["f"] for image, score in zip(sorted(ours), scores, strict=True)}
        else:
            by_image = dict(zip(ours, Rouge().compute_score(theirs, ours)[1], strict=True))
        return np.array([by_image[image] for image in ours])

    def _corpus(self, metric: str, ours: Sentences) -> float:
        from pycocoevalcap.bleu.bleu import Bleu

        theirs = {image: self._references[image] for image in ours}
        if metric == "meteor":
            return self._meteor.compute_score(theirs, ours)[0]
        return Bleu(4).compute_score(theirs, ours, verbose=0)[0][3]

    def _jackknife(self, metric: str, ours: Sentences) -> np.ndarray:
        """Pseudo-values, whose spread over groups of images gives the corpus score's standard error."""
        whole, groups = self._corpus(metric, ours), np.array(list(ours)) % JACKKNIFE_GROUPS
        values = np.zeros(len(ours))
        for group in np.unique(groups):
            if rest := {image: ours[image] for image in ours if image % JACKKNIFE_GROUPS != group}:
                values[groups == group] = (whole - self._corpus(metric, rest)) * len(rest) / (len(ours) - len(rest))
        return whole + values - values.mean()
