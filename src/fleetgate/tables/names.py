"""The names of columns, arms and suites, as people spell them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from fleetgate.core.errors import InputError, unknown
from fleetgate.federation.arms import ARMS, is_reserved
from fleetgate.scenarios.ood import STRUCTURES
from fleetgate.scenarios.suites import SUITE_ROLES

REQUIRED = ("arm", "seed", "suite", "sr", "cr")
OF_DRIVING = ("or", "v_prox")
RATES = ("sr", "cr", *OF_DRIVING, "v", "c_ind")

_PRIMES = re.compile("['`\u2032\u2018\u2019\u00b4\u02b9\u02bc]")
_GAP = r"[\s_\-\u2010-\u2015\u2212]"
_PREFIXED = re.compile(r"([\w /.-]{1,200}[/.])((?!prox)[a-z][^/]{0,30})", re.IGNORECASE)
_PERCENT = re.compile(r"(?:(?<![a-z])in\s*)?(?:%|(?<![a-z])(?:percent(?:age)?|pct)(?![a-z]))")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _key(text: str) -> str:
    """Without case or spacing, and with p for a prime. A gap between digits stays: E1-2 is not E12."""
    spelt = re.sub(rf"{_GAP}+", " ", _plain(_PRIMES.sub("p", text)))
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"(?<=\d) ?prime", "p", spelt))


_COLUMNS = {_key(name): name for name in (*REQUIRED, *RATES)}
_SUITES = {
    **{_key(name): name for name in SUITE_ROLES},
    **{f"ood{level}": level for level in STRUCTURES},
    "idtest": "id",
    "indistribution": "id",
}


@lru_cache(maxsize=4096)
def _column_name(cell: str) -> str | None:
    return _COLUMNS.get(_key(re.sub(r"[#()\[\]:,./'\"]", "", _PERCENT.sub("", _plain(cell)))))


def columns_in(cells: Sequence[str]) -> dict[str, list[int]]:
    """Where each column stands. One that no cell names plainly may follow a prefix, as in eval/sr or metrics.sr."""
    plain: dict[str, list[int]] = {}
    prefixed: dict[str, list[int]] = {}
    for place, cell in enumerate(cells):
        if name := _column_name(cell):
            plain.setdefault(name, []).append(place)
        elif (path := _PREFIXED.fullmatch(cell)) and (name := _column_name(path[2])):
            prefixed.setdefault(name, []).append(place)
    return prefixed | plain


def prefix(header: str) -> str:
    path = _PREFIXED.fullmatch(header)
    return path[1] if path and not _column_name(header) else ""


def says_percent(header: str) -> bool:
    return _PERCENT.search(_plain(header)) is not None


def is_suite(text: str) -> bool:
    return _key(text) in _SUITES


class Names:
    """The method's arms and suites, and a plan's. Any other arm is the user's own, spelt as it first appears."""

    def __init__(self, arms: Iterable[str], suites: Iterable[str]) -> None:
        self._suites = _SUITES | {_key(suite): suite for suite in suites}
        self._labels = [*arms]
        self._known = {_key(label): label for label in self._labels}
        for arm_id, arm in ARMS.items():
            # A table's "FedAdam" or "DSWPA" is its author's own, and keeps that spelling.
            if is_reserved(arm_id):
                self._known |= {_key(arm_id): arm_id, _key(arm.alias): arm_id}
        self._known.setdefault(_key("E9p-R"), "E6")

    def suite(self, text: str) -> str:
        if _key(text) not in self._suites:
            raise unknown("suite", text[:60], self._suites.values())
        return self._suites[_key(text)]

    def is_arm(self, text: str) -> bool:
        return _key(text) in self._known

    def arm(self, text: str) -> str:
        if text in self._labels:
            return text
        if not self.is_arm(text):
            self._check_own(text)
        return self._known.setdefault(_key(text), text)

    def _check_own(self, text: str) -> None:
        if not text.replace("\xa0", " ").isprintable() or "\ufffd" in text:
            raise InputError(f"{text[:60]!r} holds a character that cannot be read; save the file as UTF-8")
        # E6-K4 is a variant of E6, but E1? and E66 are slips, and would take their claims out of a family.
        stems = (text[: gap.start()] for gap in re.finditer(_GAP, text[:60]))
        if re.match(r"(?i)[ER]\d", text) and not any(map(self.is_arm, stems)):
            raise unknown("arm", text[:60], [*ARMS, *self._labels])
