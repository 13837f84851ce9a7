"""Labels that are not classes: marks for "no label", measurements, ids, and several tags at once."""

import re
from collections import Counter
from collections.abc import Collection as Many
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...errors import InputError, listed
from ..collection import Source, say_left_out, split_named
from ..labels import numbers_of, without_decimals

_NO_LABEL = re.compile(r"|nan|NaN|<NA>|NULL|#[A-Z/0]{3,}[!?]?|(?i:unlabell?ed)")  # with a spreadsheet's errors
_PERHAPS_NO_LABEL = re.compile(r"(?i)n/?a|nan|null|none|unknown|tbd|\?+|-|-(1|9+|100)(\.0+)?")
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_QUANTITY = re.compile(r"[-+]?(?:\d+|(\d*[.,]\d+))([eE][-+]?\d+)?\s?(%|[a-zµ°]{1,2})?")
_TAG = re.compile(r"(?:[^\s|;,+\[\]'\"]|\+(?=\d))+")  # 3+4 and 4+3 are two of Gleason's grades
_FEW_CLASSES = 10


def _marks(trained: set[str], others: set[str], are_folders: bool = False) -> set[str]:
    """The labels that stand for none. `NA` may be North America, and -1 beside 1 is a class."""
    marks = set(filter(_NO_LABEL.fullmatch, trained | others))
    marks |= set(filter(_PERHAPS_NO_LABEL.fullmatch, others - trained))
    unsure = set(filter(_PERHAPS_NO_LABEL.fullmatch, trained - marks))
    rest = set(map(without_decimals, trained - marks - unsure))
    if len(rest) < 2:
        return marks
    negative = {label for label in unsure if label[-1].isdigit()}
    values = set(map(without_decimals, negative))
    if values == {"-1"} and rest == {"0", "1"}:
        if are_folders:
            return marks
        raise InputError(
            "the label -1 beside 0 and 1 may be a class or may mean no label;"
            " leave those images out, or give the classes names"
        )
    if len(values) == 1 and not any(label[0] == "-" for label in rest):
        marks |= negative
    if all(map(_INTEGER.fullmatch, rest)):
        marks |= {label for label in unsure - negative if label.lower() not in ("none", "unknown", "-")}
    return marks


def without_unlabelled(source: Source, classes: Sequence[str]) -> Source:
    """A run that exists has settled which labels are `classes`."""
    present = {name: set(part.labels) for name, part in source.parts.items()}
    everywhere = set().union(*present.values())
    if classes:
        unknown = everywhere - set(numbers_of(everywhere, classes))
        marks = {label for label in unknown if _NO_LABEL.fullmatch(label) or _PERHAPS_NO_LABEL.fullmatch(label)}
    else:
        marks = _marks(present.get("train", everywhere), everywhere, source.is_of_folders)
    if not marks:
        return source
    parts = {}
    for name, part in source.parts.items():
        rows = [row for row, label in enumerate(part.labels) if label not in marks]
        if rows:
            parts[name] = part.chosen(rows, part.origin) if marks & present[name] else part
    if not parts:
        raise InputError("none of the images has a label; to classify them, use predict")
    count = sum(map(len, source.parts.values())) - sum(map(len, parts.values()))
    spelt = f" (they have {listed(sorted(marks - {''}))})" if marks - {""} else ""
    say_left_out(count, "image", f"without a label{spelt}")
    return replace(source, parts=parts)


def _are_measurements(counts: Counter[str]) -> bool:
    quantities = [_QUANTITY.fullmatch(without_decimals(label)) for label in counts]
    if not all(quantities):
        return False
    are_rare = counts.total() < 3 * len(counts) and 3 * list(counts.values()).count(1) > len(counts)
    if any(quantity and quantity[1] for quantity in quantities):  # a few may be grades, such as 0.5 and 1.5
        return are_rare or len(counts) > 2 * _FEW_CLASSES
    return are_rare and len(counts) > _FEW_CLASSES


def _several_tags(labels: Many[str]) -> str | None:
    """A label that is a list of others. "hot dog" beside "dog" is none, nor are the 52 names of playing cards."""
    tags = {label: _TAG.findall(label) for label in sorted(labels) if not _QUANTITY.fullmatch(label)}
    lists = {label: words for label, words in tags.items() if len(words) > 1}
    alone = {words[0] for words in tags.values() if len(words) == 1}
    orders = Counter(frozenset(words) for words in set(map(tuple, lists.values())))
    for label, words in lists.items():
        is_reordered = orders[frozenset(words)] > 1 and len(set(words)) == len(words) == 2 and len(orders) < 100
        if is_reordered or (re.search(r"[|;\[]", label) and alone.intersection(words)):
            return label
    joined = [label for label, words in lists.items() if alone.issuperset(words)]
    if 5 * len(joined) >= len(labels):
        return joined[0]
    vocabulary, lengths = set().union(*tags.values()), set(map(len, tags.values()))
    return next(iter(lists)) if len(lengths) > 2 and len(labels) > 1.5 * len(vocabulary) else None


def refuse_one_class_to_learn(source: Source) -> None:
    """As in the sets for finding anomalies, whose training images are all good."""
    trained = set(source.parts["train"].labels) if "train" in source.parts else set()
    for name, part in source.parts.items():
        if len(trained) == 1 and (others := sorted(set(part.labels) - trained)):
            raise InputError(
                f"the train split has only one class, {listed(trained)}, while {name} also has {listed(others)};"
                f" a classifier needs examples of each, so move some into train, or give the {name} split alone"
            )


def refuse_non_classes(labels: Iterable[str]) -> None:
    """For the labels of a new run, unless the user has made a folder of each."""
    counts = Counter(labels)
    if len(counts) < 2:
        return
    some = f"{len(counts):,} values for {counts.total():,} images, such as {listed(list(counts)[:3])}"
    if marks := _marks(set(counts), set()):
        raise InputError(f"some images have the label {listed(sorted(marks))}, which means none; leave them out")
    if _are_measurements(counts):
        raise InputError(f"the labels are measurements or ids, not classes: {some}; sort them into named classes")
    if tagged := _several_tags(counts):
        raise InputError(
            f"the label {tagged!r} is several tags, but an image has one class; keep one, or join them with '_'"
        )
    if len(counts) > _FEW_CLASSES and len(counts) > 0.9 * counts.total():
        raise InputError(f"nearly every image has a label of its own: {some}; give classes that several images share")
    splits = set(map(split_named, counts))
    if None not in splits and "train" in splits:
        raise InputError(f"the labels {listed(counts)} are splits, not classes; give the classes as 'label'")
