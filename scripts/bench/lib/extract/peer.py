"""LangExtract on one receipt, in the peers' environment. Reads the case as JSON, and prints each field's first span."""

import json
import sys
from functools import partialmethod

import langextract as lx
from openai.resources.chat.completions import Completions

SHOWN = {
    "company": "HILLTOP BAKERY LTD",
    "address": "14 MILL LANE, 30450 ASHFORD",
    "date": "21/03/2019",
    "total": "9.60",
}
EXAMPLE = "{company}\nREG 55120\n{address}\nTEL 0120 4471\n{date} 08:12\nRYE LOAF 2 X 4.80\nTOTAL {total}\nCASH 10.00"


def main() -> None:
    case = json.load(sys.stdin)
    # LangExtract has no setting that turns a model's thinking off
    options = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}, "timeout": 3600, "max_tokens": 400}
    Completions.create = partialmethod(Completions.create, **options)
    fields = "; ".join(f"{name} ({part.get('description', name)})" for name, part in case["fields"].items())
    server = {"base_url": f"{case['url']}/v1", "api_key": "EMPTY", "temperature": 0}
    found = lx.extract(
        case["text"],
        f"Extract, once each and in the receipt's exact words: {fields}.",
        [lx.data.ExampleData(EXAMPLE.format(**SHOWN), [lx.data.Extraction(*pair) for pair in SHOWN.items()])],
        config=lx.factory.ModelConfig(case["model"], "OpenAILanguageModel", server),
        max_char_buffer=len(case["text"]) + 1,
        show_progress=False,
    )
    print(json.dumps({span.extraction_class: span.extraction_text for span in reversed(found.extractions)}))


if __name__ == "__main__":
    main()
