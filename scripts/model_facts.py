"""Write service/providers/facts.json from the model tables of litellm and pydantic-ai, both under the MIT licence.

Neither is a dependency, for they are large and slow to import. Run this before a release, in any environment:

    pip install litellm pydantic-ai-slim
    python scripts/model_facts.py
"""

import json
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parents[1] / "service" / "providers" / "facts.json"
# By litellm's name for a maker: Longtalk's, and how that maker's own models are named. Resold models are left out.
MAKERS = {
    "openai": ("openai", ("gpt-", "o1", "o3", "o4", "chatgpt-", "codex-")),
    "anthropic": ("anthropic", ("claude-",)),
    "gemini": ("gemini", ("gemini-",)),
    "deepseek": ("deepseek", ("deepseek-",)),
    "dashscope": ("qwen", ("qwen", "qwq")),
    "mistral": ("mistral", ("mi", "magistral", "codestral", "devstral", "pixtral", "open-mi")),
    "moonshot": ("moonshot", ("kimi-", "moonshot-")),
    "zai": ("zai", ("glm-",)),
    "xai": ("xai", ("grok-",)),
}
RATES = ("input_cost_per_token", "cache_read_input_token_cost", "output_cost_per_token")


def from_litellm() -> dict[str, dict[str, Any]]:
    table = distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    models = {}
    for key, row in json.loads(Path(str(table)).read_text("utf-8")).items():
        maker, starts = MAKERS.get(row.get("litellm_provider"), ("", ()))
        name = key.removeprefix(f"{row.get('litellm_provider')}/").lower()
        if row.get("mode") in ("chat", "responses") and name.startswith(starts) and "/" not in name:
            models[name] = {
                "maker": maker,
                "max_input_tokens": int(row.get("max_input_tokens") or 0),
                "max_output_tokens": int(row.get("max_output_tokens") or 0),
                "reasoning": row.get("supports_reasoning"),
                "responses_only": row["mode"] == "responses",
                "retires": row.get("deprecation_date"),
                "prices": prices(row) if maker == "qwen" else None,  # genai-prices has the others'.
            }
    return models


def prices(row: dict[str, Any]) -> list[list[float | None]]:
    """For each tier: the prompt size above which it holds, then USD for a million input, cached and output tokens."""
    return [
        [int(tier.get("range", [0])[0]), *(round(tier[rate] * 1e6, 6) if rate in tier else None for rate in RATES)]
        for tier in row.get("tiered_pricing") or [row]
        if RATES[0] in tier
    ]


def add_retirements(models: dict[str, dict[str, Any]]) -> None:
    from pydantic_ai.providers import _model_deprecations as notices

    for maker, table in (
        ("openai", notices.OPENAI_MODEL_DEPRECATIONS),
        ("anthropic", notices.ANTHROPIC_MODEL_DEPRECATIONS),
        ("gemini", notices.GEMINI_API_MODEL_DEPRECATIONS),
    ):
        for name, notice in table.items():
            if notice.retirement_date and (name in models or notice.retirement_date.year >= 2026):
                facts = models.setdefault(name, {"maker": maker})
                facts |= {"retires": facts.get("retires") or notice.retirement_date.isoformat()}
                facts["successor"] = notice.replacement


if __name__ == "__main__":
    found = from_litellm()
    add_retirements(found)
    source = (
        f"litellm {version('litellm')} and pydantic-ai {version('pydantic-ai-slim')} (MIT), by scripts/model_facts.py"
    )
    rows = [
        f"{json.dumps(name)}: {json.dumps({key: value for key, value in facts.items() if value})}"
        for name, facts in sorted(found.items())
    ]
    TARGET.write_text(f'{{"source": {json.dumps(source)}, "models": {{\n' + ",\n".join(rows) + "\n}}\n", "utf-8")
