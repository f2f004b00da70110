"""Asks about facts planted in encyclopedia text several times the model's context window."""

import json
import os
from pathlib import Path
from typing import Any

from lib.shared import common
from treadle import Runtime, load
from treadle.engine.llm.backends import models

FACTS = {0.35: "The Orvane bridge toll is 17 crowns.", 0.8: "The keeper of the Skerrin lighthouse is Unit 9."}
QUESTIONS = [
    ("search finds it", "What is the toll of the Orvane bridge?", "17"),
    ("search finds it", "Who keeps the Skerrin lighthouse?", "Unit 9"),
    ("no word in common: a scan", "奥凡大桥的过桥费是多少？", "17"),
    ("not in the text", "What is the depth of the Velmont reservoir?", None),
]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="the folder of public data sets")
    parser.add_argument("--times", type=int, default=4, help="the text's length, in context windows")
    options = parser.parse_args()
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "12")
    settings, folder = common.settings_of(options), models.locate(options.model, weights=False)
    encode, wanted = models.make_chat(models.load_tokenizer(folder)).vocabulary.encode, models.default_context(folder)
    paragraphs: list[str] = []
    tokens = 0
    for text in (entry["text"] for row in load(options.data / "hotpotqa.jsonl") for entry in row["paragraphs"]):
        if tokens < options.times * wanted:
            paragraphs.append(text)
            tokens += len(encode(text))
    for place, fact in FACTS.items():
        paragraphs[int(place * len(paragraphs))] += f" {fact}"
    saved = common.Saved(f"long{options.times}", [*common.PRODUCT, Path(__file__)], settings, options.fresh)
    with Runtime(**settings.model_dump()) as runtime:
        for case, question, gold in QUESTIONS:
            if question not in saved.entries:
                result = runtime.run(question, inputs={"archive": "\n\n".join(paragraphs)})
                quoted = any(gold and gold in source.quote for source in result.sources)
                right = result.not_found if gold is None else gold in str(result.answer) and quoted
                saved.put(question, [case, json.dumps(result.answer), result.status, right, result.usage.seconds])
    rows: list[Any] = [["case", "answer", "status", "right, with its source", "seconds"], *saved.entries.values()]
    print(json.dumps({"tokens": tokens, "rows": rows}) if options.json else f"{tokens} tokens\n{common.table(rows)}")


if __name__ == "__main__":
    main()
