"""Find the labelled numbers and names that many logs share, such as `batch_size=32` or `angle range is : 0.41`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

HEAD_BYTES = 16 << 10  # of each log: settings are printed at the start
_MOST_FIELDS = 48
_NUMBER = rb"[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\w.:-]*\d)"
_TOKEN = rb"[^\s,;'\"<>()\[\]{}]{1,80}"
_WORD = rb"[A-Za-z_][\w.-]*"
# After a colon, a name may be several words. It ends before the next label.
_VALUES = {
    b"=": rb"[ \t]*['\"]?(" + _NUMBER + rb"|" + _TOKEN + rb")",
    b":": rb"[ \t]+['\"]?(" + _NUMBER + rb"|" + _TOKEN + rb"(?: (?![\w.-]+['\"]? ?[:=])" + _TOKEN + rb"){0,5})",
    b">": rb"(" + _NUMBER + rb"|" + _TOKEN + rb")",
    b" ": rb"(" + _NUMBER + rb"|[A-Za-z_.-]+\d[\w.-]*(?![\w.-]*\s?[:=]))",
}
_LABEL = re.compile(
    rb"(?<![\w.-])(?:" + _WORD + rb" ){0,4}?" + _WORD + rb"(?: \d)?['\"]?[ \t]*[:=>]|(?<![\w.-])[A-Za-z_]+ "
)
_LOG_LEVEL = re.compile(rb"\b(TRACE|DEBUG|INFO|NOTE|WARN|WARNING|ERROR)\W*:$", re.IGNORECASE)
_VALUE_PATTERNS = {separator: re.compile(pattern) for separator, pattern in _VALUES.items()}


def labelled_values(head: bytes) -> dict[bytes, bytes]:
    """Return the first value after each label. A label includes its `=`, `:`, `>` or space."""
    found: dict[bytes, bytes] = {}
    at = 0
    while label := _LABEL.search(head, at):
        value = _VALUE_PATTERNS[label[0][-1:]].match(head, label.end())
        # The words after a colon may hold labels of their own, as in `INFO: using 4 workers`.
        at = value.end() if value and b" " not in value[1] else label.end()
        if value and not _LOG_LEVEL.search(label[0]):
            found.setdefault(_short(label[0]), value[1])
    return found


def _short(label: bytes) -> bytes:
    """The words before `key=` belong to the sentence around it."""
    return label.rpartition(b" ")[2] if re.search(rb"\w=$", label) else label


def shared_labels(samples: list[dict[bytes, bytes]]) -> list[bytes]:
    """Return the labels that a third of the logs have, with more than one value; the commonest first."""
    counts = Counter(label for sample in samples for label in sample)
    common = (label for label, count in counts.most_common() if 3 * count >= len(samples))
    return [label for label in common if len({s[label] for s in samples if label in s}) > 1][:_MOST_FIELDS]


class SharedFields:
    def __init__(self, labels: Iterable[bytes]) -> None:
        self.patterns: Mapping[str, re.Pattern[bytes]] = {
            # The label comes first, so that the search is for a literal.
            name_of(label): re.compile(
                re.escape(label) + rb"(?<![\w.-]" + re.escape(label) + rb")" + _VALUES[label[-1:]]
            )
            for label in reversed(list(labels))
        }

    def read(self, head: bytes, found: dict[str, str]) -> None:
        for name, pattern in self.patterns.items():
            if name not in found and (match := pattern.search(head)):
                found[name] = match[1].decode(errors="replace")


def name_of(label: bytes) -> str:
    words = label.decode().rstrip("=:>'\" \t").removesuffix(" is")
    return f'what follows "{words}"' if label.endswith(b" ") else words
