"""Streaming, parsing and start-up, beside thinkstrip and thinkpack."""

import subprocess
import sys
from functools import partial

import thinkpack
import thinkstrip
from timing import best_times, finish, real_samples, report
from transformers import AutoTokenizer

import thinktrace


class Empty:
    def feed(self, token: str) -> str:
        return token


def stream(kind: type, outputs: list[list[str]]) -> None:
    for tokens in outputs:
        feed = kind().feed
        for token in tokens:
            feed(token)


def bare_find(outputs: list[str]) -> list[tuple[str, str]]:
    """The least that a parser does: find the closer, and cut the two parts out."""
    return [(t[7 : (at := t.find("</think>"))].strip(), t[at + 8 :].strip()) for t in outputs]


def one_tokenizer_call(tokenizer, outputs: list[str]) -> None:
    tokenizer.backend_tokenizer.encode_batch_fast(outputs, add_special_tokens=False)


def start(statement: str) -> None:
    subprocess.run([sys.executable, "-c", statement], check=True, capture_output=True)


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    samples = real_samples()
    texts = []
    for at, sample in enumerate(samples):
        trace = "\n\n".join(other["reasoning"] for other in samples[at:] + samples[:at])
        texts.append(
            f"<think>\n{trace[: 8170 - len(sample['answer'])]}\n</think>\n{sample['answer']}"
        )

    recorded = [sample["response"] for sample in samples]
    for name, outputs, target in (("8 KB outputs", texts, 6), ("2 KB outputs", recorded, None)):
        pieces = [[tokenizer.decode(t) for t in tokenizer.encode(text)] for text in outputs]
        for text, tokens in zip(outputs, pieces, strict=True):
            assert "".join(thinktrace.strip_stream(tokens)) == thinkstrip.strip_think(text)
        kinds = thinktrace.ThinkStrip, thinkstrip.ThinkStrip, Empty
        times = best_times(*(partial(stream, kind, pieces) for kind in kinds), rounds=40)
        report(
            f"ThinkStrip.feed per token, {name}", times, "ns", 1e9 / sum(map(len, pieces)), target
        )

    libraries = thinktrace, thinkpack
    ours, theirs = (library.parse(texts, tokenizer, calculate_tokens=True) for library in libraries)
    for mine, other in zip(ours, theirs, strict=True):
        assert vars(other).items() <= vars(mine).items()
    with_signs = [text.replace(" is ", " < ").replace(" of ", " > ") for text in texts]
    for name, outputs, options, target in (
        ("parse, 8 KB", texts * 50, {}, 2),
        ("parse, 8 KB, with '<' and '>' all through", with_signs * 50, {}, None),
        ("parse with token counts, 8 KB", texts * 5, {"calculate_tokens": True}, 2.5),
    ):
        rivals = [partial(each.parse, outputs, tokenizer, **options) for each in libraries]
        floor = partial(one_tokenizer_call, tokenizer) if options else bare_find
        times = best_times(*rivals, partial(floor, outputs))
        report(name, times, "us", 1e6 / len(outputs), target)

    def one_by_one(library):
        return [library.parse(text, tokenizer) for text in texts * 50]

    times = best_times(*(partial(one_by_one, library) for library in libraries))
    report("parse, 8 KB, a call per output", times, "us", 1e6 / len(texts) / 50)

    statements = "import thinktrace", "import thinkpack", "pass"
    times = best_times(*(partial(start, statement) for statement in statements), rounds=5)
    report("a process that imports the package", times, "ms", 1e3, 30)
    finish()


if __name__ == "__main__":
    main()
