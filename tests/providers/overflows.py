"""What providers do with a prompt that is too long."""

from service.tokens.openai import openai_counter
from tests.support.model import Answer

TRUE_COUNT = openai_counter("gpt-4o-mini")


def said(message, **fields):
    return {"error": {"message": message, **fields}}


def shapes(limit, prompt):
    length = f"This model's maximum context length is {limit} tokens. However,"
    return {
        "openai": said(f"{length} your messages resulted in {prompt} tokens.", code="context_length_exceeded"),
        "openai-without-figures": said("Your input is too long.", code="context_length_exceeded"),
        "vllm": {"object": "error", "message": f"{length} your prompt contains at least {limit + 1} input tokens."},
        "llamacpp": said("Too long", type="exceed_context_size_error", n_prompt_tokens=prompt, n_ctx=limit),
        "deepseek": said(f"{length} you requested {prompt + 9} tokens ({prompt} in the messages, 9 in the completion)"),
        "dashscope": said(f"<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, {limit}]"),
        "anthropic": said(f"prompt is too long: {prompt} tokens > {limit} maximum"),
        "transformers": {"detail": f"The prompt has {prompt} tokens, but the model takes at most {limit}, prompt and"},
        "sglang": said(f"The input ({prompt} tokens) is longer than the model's context length ({limit} tokens)."),
        "sglang-with-cap": said(f"Requested token count exceeds the model's maximum context length of {limit} tokens."),
        "glm": said("Prompt exceeds max length", code="1261"),
        "xai": {"error": f"This model's maximum prompt length is {limit} but the request contains {prompt} tokens."},
        "kimi": said(f"Invalid request: Your request exceeded model token limit: {limit}"),
        "openrouter": said(
            "Provider returned error",
            metadata={"raw": f'{{"error": {{"message": "prompt is too long: {prompt} tokens > {limit} maximum"}}}}'},
        ),
        "gemini": [said(f"The input token count ({prompt}) exceeds the maximum number of tokens allowed ({limit}).")],
    }


def truncating(limit):
    def respond(body):
        kept = list(body["messages"])
        while TRUE_COUNT.prompt(kept, body) > limit:
            del kept[0]
        return Answer("Okay.", usage={"prompt_tokens": TRUE_COUNT.prompt(kept, body), "total_tokens": 0})

    return respond
