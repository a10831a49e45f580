import json

import pytest

from service.tokens.huggingface import HuggingFaceCounter

CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tokenizer(folder, template=CHATML):
    """A tokenizer with one token for each byte and two special tokens, so that a count can be worked out by eye."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*visible, *range(256, 512 - len(visible))])
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    definition = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [
            {"id": 256, "content": "<|im_start|>", **flags},
            {"id": 257, "content": "<|im_end|>", **flags},
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": {letter: n for n, letter in enumerate(alphabet)}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    config = {"chat_template": template, "eos_token": {"content": "<|im_end|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture(scope="session")
def bytewise(tmp_path_factory):
    return HuggingFaceCounter.load(write_tokenizer(tmp_path_factory.mktemp("tokenizer")))
