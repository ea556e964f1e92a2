"""Infer the series and colour of files from their names."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from natsort import natsorted, ns

from fpmscope.rig import COLOURS, Colour

MERIDIEM = re.compile(r"(?<=\d)[-_ .]?([ap])m(?![a-z])", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_RED_CELLS = re.compile(r"red[-_ ]?(blood|cell)", re.IGNORECASE)
_COLOUR_WORDS: dict[str, Colour] = {colour: colour for colour in COLOURS}
_COLOUR_LETTERS: dict[str, Colour] = {colour[0]: colour for colour in COLOURS}


def sort_paths(paths: Sequence[Path], signed: bool = False, decimal: bool = False) -> list[Path]:
    """Case-insensitive natural order: 2 before 10."""
    flags = ns.IGNORECASE | (ns.SIGNED if signed else ns.UNSIGNED)
    flags |= ns.FLOAT | ns.NOEXP if decimal else ns.INT
    return natsorted(paths, key=lambda path: (*path.parent.parts, path.stem), alg=flags)


def expand_pattern(pattern: str | Path) -> list[Path]:
    """The path itself, or its glob matches: Windows shells do not expand * and ?."""
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    return sort_paths([Path(name) for name in glob.glob(str(path).replace("[", "[[]"))])  # noqa: PTH207


def group_series(paths: Sequence[Path]) -> list[list[Path]]:
    """Files whose names differ only in their numbers; the longest series first."""
    groups = defaultdict(list)
    for path in paths:
        pattern = re.sub(r"[-+_ .]*\d[-\d.]*", "#", MERIDIEM.sub("", path.stem).casefold())
        groups[path.parent, pattern, path.suffix.lower()[:4]].append(path)
    return sorted(groups.values(), key=len, reverse=True)


def infer_colours(labels: Sequence[str]) -> list[Colour] | None:
    """The colour that each label names, if every one names exactly one."""
    words = [set(map(str.lower, _WORD.findall(_RED_CELLS.sub("", label)))) for label in labels]
    # Words that distinguish the labels take precedence. A single letter counts only among those.
    shared = set.intersection(*words)
    distinct = [word_set - shared for word_set in words]
    for word_sets, names in ((distinct, _COLOUR_WORDS | _COLOUR_LETTERS), (words, _COLOUR_WORDS)):
        matches = [{names[word] for word in word_set & names.keys()} for word_set in word_sets]
        if all(len(colours) == 1 for colours in matches):
            return [colours.pop() for colours in matches]
    return None
