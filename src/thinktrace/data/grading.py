"""Graders: does an answer match its reference? None of them executes what a model wrote.

Each one finds the final answer without looking at the reference, so listing guesses gains nothing.
"""

import os
import re
import sys
import threading
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, reduce
from importlib import import_module
from runpy import run_path
from typing import Any

from thinktrace.core.errors import InputError, require

Grader = Callable[[str, str], bool]

_TAIL = 20_000  # the final answer is sought in this many last characters
_MATH_SECONDS = 5

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.IGNORECASE | re.DOTALL)
_LABEL = re.compile(
    r"^####(?= *[-−$]?\.?\d[\d,./]* *$)"
    r"|\b(?:answer|correct (?:option|choice))[*_ ]{0,4}(?:is\b[*_ ]{0,4}:?|[:：=]|$)"
    r"|答案[是为]?[:：]?",
    re.IGNORECASE | re.MULTILINE,
)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_TEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_TEX_FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{(-?[\d.]{1,40})\}|(\d))\s*(?:\{([\d.]+)\}|(\d))")
_DIGIT_GAP = re.compile(r"(?<=\d)(?:\{,\}|,?\\[,!]|[\u00a0\u2009\u202f'’])(?=\d{3}(?!\d))")
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£¥₹]?(?<![\d^])(?<!\^\{)"
    r"(?:(?P<whole>\d{1,40}) (?=\d+/\d))?"
    r"(?P<top>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?P<power>[eE][-+]?\d{1,3}(?!\d))?(?: ?/ ?(?P<bottom>\d+(?:\.\d+)?))?",
    re.ASCII,
)
_RESULT = re.compile(rf"[ *$]*(?>{_NUMBER.pattern})(?! *(?:[-+×÷]|\* |\\times|\\div))", re.ASCII)
_UNIT = re.compile(r"%|°[CF]?|[$€£¥₹]|(?<= )[^\W\d]{2,}(?:[ /][^\W\d]+){0,2}|")
_SCALES = re.compile(r"\b(?:hundred|thousand|[mb]illion|trillion|pi|[ap]m)\b", re.IGNORECASE)
_LOCAL_NUMBER = re.compile(
    r"-?(?:(?:\d+|\d{1,3}(?:[. ]\d{3})+),\d{1,2}|\d{1,3}(?:(?: \d{3})+|(?:\.\d{3}){2,}))"
)
_BRACKETED = re.compile(r"\(\d+(?:\.\d+)?\)")
_LETTER = re.compile(r"\(?([A-Ja-j])[).:]?|\(?([A-J])[).:] .+")
_LEADING_LETTER = re.compile(
    r"(?:(?i:option|choice) )?"
    r"(?:\(?([A-Ja-j])(?:[).:,](?!\w)|$)|([B-H]|A(?= (?:[-(–—]|because)))\b)"
)
_NAMED_LETTER = re.compile(r"(?:(?i:option|choice) |\(|\*\*)([A-J])(?:[).:,*]|$|(?= is\b))")
_OPTION_LINE = re.compile(r"^[-*( ]{0,4}[A-J][).:][* ].*", re.MULTILINE)
_SECOND_LETTER = re.compile(r"[ )]*(?:,|/|or|and) *\(?[A-J]\b(?! [a-z])")
_MATHEMATICAL = re.compile(r"\\[A-Za-z]{2,}|\w\^[\w{(-]|^\$.+\$$")
_WRAPPING = " \t\r\n*_`\"'“”‘’$.。:"


def get_grader(grader: str | Grader) -> Grader:
    """A function of `(answer, reference)`, from its name or from `module:function`.

    A built-in grader raises `InputError` for a reference that it can't read.
    """
    if callable(grader):
        return _checked(grader, grader_name(grader))
    if grader in BUILT_IN:
        return BUILT_IN[grader]
    return _checked(_load(grader), grader)


def grader_name(grader: str | Grader) -> str:
    if isinstance(grader, str):
        return grader
    named = grader if hasattr(grader, "__qualname__") else type(grader)
    return f"{named.__module__}:{named.__qualname__}"


def exact(answer: str, reference: str) -> bool:
    """The same text, apart from letter case, spacing and the punctuation around it."""
    wanted = {_normal(reference), _normal(_final(reference))}
    return bool(answer.strip()) and not wanted.isdisjoint(map(_normal, (answer, _final(answer))))


def number(answer: str, reference: str) -> bool:
    """The same final number: whole numbers exactly, others to six significant digits."""
    wanted = _only_number(reference)
    if wanted is None and (wanted := _final_number(reference)) is None:
        raise _unreadable("number", reference, "holds no number")
    given = _final_number(answer)
    if given is None:
        return False
    if wanted.denominator == given.denominator == 1:
        return given == wanted
    return abs(given - wanted) <= min(abs(wanted) / 200_000, Fraction(1, 1000))


def choice(answer: str, reference: str) -> bool:
    """The same letter, A to J."""
    wanted = _final_letter(reference)
    if wanted is None:
        raise _unreadable("choice", reference, "is not a letter from A to J")
    return _final_letter(answer) == wanted


def math(answer: str, reference: str) -> bool:
    """Equivalent mathematics, as math-verify judges it."""
    library = require("math_verify", "math")
    # Its time limit is a signal, which only the main thread can take.
    seconds = _MATH_SECONDS if threading.current_thread() is threading.main_thread() else None
    wanted = _parsed_reference(reference, seconds)
    if not wanted:
        raise _unreadable("math", reference, "is not mathematics")
    text = answer[-_TAIL:].strip()
    is_bare = "$" not in text and not re.search(r"\n|\\[(\[]|(?<![\\\w])[A-Za-z]{3,} ", text)
    given = library.parse(f"${text}$" if is_bare else text, parsing_timeout=seconds)
    return bool(library.verify(wanted, given, timeout_seconds=seconds))


def auto(answer: str, reference: str) -> bool:
    """The grader that the reference's own final answer calls for."""
    final = _final(reference)
    if _only_number(final) is not None:
        return number(answer, final)
    if _LETTER.fullmatch(_plain(final).strip(_WRAPPING)) and not final[:1].islower():
        return choice(answer, final)
    if _MATHEMATICAL.search(_TEX_TEXT.sub(r"\1", final)) and "\n" not in final:
        return math(answer, final)
    return exact(answer, reference)


BUILT_IN: dict[str, Grader] = {
    grader.__name__: grader for grader in (auto, exact, number, choice, math)
}


def _final(text: str) -> str:
    return _marked(text) or text[-_TAIL:].strip()


def _marked(text: str) -> str | None:
    """What the text marks as its answer: the last box or tag, or the line after the last label."""
    text = text[-_TAIL:]
    if boxes := list(_BOX.finditer(text)):
        start, depth = boxes[-1].end(), 1
        for at in range(start, len(text)):
            depth += (text[at] == "{") - (text[at] == "}")
            if not depth:
                return text[start:at].strip()
    if tagged := _TAGGED.findall(text):
        return str(tagged[-1]).strip()
    for label in reversed(list(_LABEL.finditer(text))):
        for line in text[label.end() :].splitlines():
            if re.search(r"[^\W_]", line):
                return re.sub(r"^[*_]+\s", "", line).strip()
    return None


def _plain(text: str) -> str:
    """The text without the LaTeX and the typography that numbers and letters come in."""
    text = _DIGIT_GAP.sub("", _TEX_TEXT.sub(r"\1", text))
    text = _TEX_FRACTION.sub(lambda hit: f" {hit[1] or hit[2]}/{hit[3] or hit[4]}", text)
    text = re.sub(r"\\[()\[\],;! ]|\^\{?\\circ\}?|[²³]", " ", text)
    text = unicodedata.normalize("NFKC", re.sub("[¼-¾⅐-⅞]", r" \g<0>", text))
    text = text.replace("\\$", "$").replace("\\%", "%").replace("−", "-").replace("⁄", "/")
    return re.sub(r"(?<!\S)- (?=\d+/)", "-", re.sub(r"[ \t]+", " ", text))


def _normal(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", _TEX_TEXT.sub(r"\1", text)).casefold().split())
    return text.strip(_WRAPPING) or text


def _value(hit: re.Match[str]) -> Fraction | None:
    try:
        value = Fraction(hit["top"].replace(",", "") + (hit["power"] or ""))
        value = value / Fraction(hit["bottom"] or 1) + int(hit["whole"] or 0)
    except (ValueError, ZeroDivisionError):
        return None
    return -value if hit["sign"] else value


def _only_number(text: str) -> Fraction | None:
    """The value of a text that is one number, with or without a unit."""
    text = _plain(text).strip().rstrip(_WRAPPING).lstrip("*$ +")
    if _BRACKETED.fullmatch(text):
        raise InputError(
            f"The reference {text!r} may be an option, or a spreadsheet's negative number. "
            "Write it without the brackets, or choose the exact grader."
        )
    text = re.sub(r"^([\d.,]+)-$", r"-\1", text)
    if _LOCAL_NUMBER.fullmatch(text):
        text = re.sub("[. ]", "", text).replace(",", ".")
    hit = _NUMBER.match(text)
    if not hit or _SCALES.search(text):
        return None
    return (
        _value(hit) if _UNIT.fullmatch(text, hit.end() + (text[hit.end() :][:1] == " ")) else None
    )


def _final_number(text: str) -> Fraction | None:
    marked = _plain(_marked(text) or "")
    is_marked = bool(_NUMBER.search(marked))
    lines = [marked] if is_marked else _plain(text[-_TAIL:]).splitlines()
    line = next(filter(_NUMBER.search, reversed(lines)), "")
    result = line.rpartition("=")[2]
    if not _NUMBER.search(result):
        result = line
    stressed = [part for part in _BOLD.findall(result) if _NUMBER.search(part)]
    values = list(map(_value, _NUMBER.finditer(stressed[-1] if stressed else result)))
    if len(values) > 1 and result == line:
        # A closing sentence repeats the question's numbers; its news is what was worked out last.
        for right_side in reversed(_plain(text[-_TAIL:]).split("=")[1:]):
            if (hit := _RESULT.match(right_side)) and (value := _value(hit)) in values:
                return value
    return values[0 if is_marked else -1] if values else None


def _final_letter(text: str) -> str | None:
    final = _plain(_final(text))
    # A list of all the options begins like an answer, so only what follows it counts.
    if len(options := list(_OPTION_LINE.finditer(final))) > 1:
        final = final[options[-1].end() :]
    first = final.replace("*", "").strip(_WRAPPING).partition("\n")[0].strip()
    if hit := _LEADING_LETTER.match(first):
        hedged = _SECOND_LETTER.match(first, hit.end(hit.lastindex or 0))
        return None if hedged else (hit[1] or hit[2]).upper()
    for place in (final.rpartition("\n")[2], final):
        if len(named := set(_NAMED_LETTER.findall(place))) == 1:
            return str(named.pop())
    ending = re.search(r"\b(?:is|be|choose|pick) ([A-J])\W*$", final)
    return ending[1] if ending else None


@lru_cache(maxsize=1024)
def _parsed_reference(reference: str, seconds: int | None) -> Any:
    final = _final(reference)
    delimited = re.search(r"(?<!\\)\$.*\$|\\[(\[]", final)
    parse = require("math_verify", "math").parse
    return parse(final if delimited else f"${final}$", parsing_timeout=seconds)


def _unreadable(name: str, reference: str, problem: str) -> InputError:
    return InputError(
        f"The reference {reference[:60]!r} {problem}, so the {name} grader can't use it. "
        "Correct it, or choose another grader."
    )


def _load(name: str) -> Grader:
    module, _, path = name.rpartition(":")
    if not module or not path:
        raise InputError(
            f"There is no grader {name!r}. Use {', '.join(BUILT_IN)}, or module:function."
        )
    # A console script, unlike `python -m`, does not look in the current folder.
    sys.path.insert(0, folder := os.getcwd())
    try:
        names = run_path(module) if module.endswith(".py") else vars(import_module(module))
        first, *rest = path.split(".")
        function: Grader = reduce(getattr, rest, names[first])
    except Exception as error:
        raise InputError(
            f"Can't load the grader {name!r} ({type(error).__name__}: {error}). "
            "Give module:function or file.py:function."
        ) from error
    finally:
        sys.path.remove(folder)
    if not callable(function):
        raise InputError(f"The grader {name!r} is not a function of (answer, reference).")
    return function


def _checked(function: Grader, name: str) -> Grader:
    def grade(answer: str, reference: str) -> bool:
        try:
            verdict: object = function(answer, reference)
        except Exception as error:
            raise InputError(
                f"The grader {name} raised {type(error).__name__}: {error} "
                f"(reference {reference[:60]!r}). Make it return True or False for any answer."
            ) from error
        # A score of 0.3, or the text "no", would otherwise pass for correct.
        if verdict not in (True, False):
            raise InputError(f"The grader {name} returned {verdict!r:.60}. Return True or False.")
        return bool(verdict)

    return grade
