"""Settings of providers and models."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

ProviderKind = Literal[
    "openai",
    "azure",
    "deepseek",
    "qwen",
    "ernie",
    "anthropic",
    "gemini",
    "mistral",
    "openrouter",
    "vllm",
    "llamacpp",
    "ollama",
    "generic",
]
Api = Literal["chat", "responses", "anthropic"]
PrefixCache = Literal["automatic", "key", "breakpoints", "cache_control"]
BaseUrl = Annotated[str, Field(pattern=r"^https?://[^\s/?#]+(/[^\s?#]*)?$")]
Size = Annotated[int, Field(ge=16)]
Dollars = Annotated[float, Field(ge=0)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Profile(_Table):
    """The facts about a model that decide how it is called."""

    api: Api = Field("chat", description="Chat Completions, OpenAI's Responses or Anthropic's Messages.")
    prefix_cache: PrefixCache = Field("automatic", description="What the provider's prefix cache needs to be told.")
    context_window: Size | None = Field(None, description="Tokens of prompt and reply together.")
    max_input_tokens: Size | None = Field(None, description="A limit on the prompt that is below the window.")
    max_output_tokens: Size | None = Field(None, description="The longest reply that the model can write.")
    cap_parameter: Literal["max_tokens", "max_completion_tokens"] = Field(
        "max_tokens", description="The name under which the output cap is sent."
    )
    always_cap: bool = Field(
        False, description="Send all the room left as the cap, because the provider's default cap ignores the window."
    )
    summary_temperature: float | None = Field(0.2, ge=0, description="For summaries. Not sent to a reasoning model.")
    reasoning: bool = Field(False, description="The model thinks before it answers, within its output cap.")
    thinking: Literal["budget", "adaptive", "always"] = Field(
        "budget", description="On the Messages API: it thinks within a budget or adaptively when asked, or always."
    )
    sampling: Literal["always", "without_reasoning", "never"] = Field(
        "always", description="When the model accepts `temperature`, `top_p` and the like."
    )
    stream_options: bool = Field(True, description="A Chat Completions stream must be asked for its usage.")
    call_ids: Literal["any", "up_to_40", "nine_characters"] = Field(
        "any", description="The ids of tool calls that the model accepts. Others are replaced in the prompt."
    )
    logprobs: bool = Field(True, description="The model accepts a request for logprobs.")
    formatter: Literal["openai", "one_system", "alternating"] = Field(
        "one_system", description="The order of roles that the model accepts."
    )
    replayed_fields: tuple[str, ...] | Literal["all"] = Field(
        "all", description="Which fields beyond OpenAI's are sent back with a message or tool call."
    )
    may_truncate: bool = Field(False, description="Watch reported usage for a prompt that was silently shortened.")


class Price(_Table):
    input: Dollars = Field(description="USD for a million prompt tokens.")
    output: Dollars = Field(0, description="USD for a million reply tokens.")
    cached_input: Dollars | None = Field(None, description="USD for a million cached tokens. By default, `input`.")
    cache_write: Dollars | None = Field(None, description="USD for a million newly cached tokens. By default, `input`.")


class ModelEntry(Profile):
    provider: str | None = Field(None, description="A key of `providers`. By default, the one that takes the name.")
    upstream_name: str | None = Field(None, description="What the provider calls the model. By default, the key.")
    same_as: str | None = Field(None, description="A known model whose profile, counter and price this one has.")
    tokenizer: str | None = Field(None, description="A Hugging Face repository or a local folder.")
    fallbacks: tuple[str, ...] = Field((), description="Models to try in order when this one fails.")
    price: Price | None = Field(None, description="By default, from the genai-prices package.")


class ProviderEntry(_Table):
    base_url: BaseUrl = Field(description="The address, up to `/chat/completions`, `/responses` or `/messages`.")
    api_key_env: str | None = Field(
        None, pattern=r"^[A-Z_][A-Z0-9_]*$", description="The name of the environment variable that holds the key."
    )
    kind: ProviderKind | None = Field(None, description="By default, told from the address or the model list.")
    api: Api | None = Field(
        None, description="For all its models. By default, the right one for its kind and each model."
    )
    models: tuple[str, ...] = Field((), description="Names that callers may ask of it. `*` matches any text.")


class ProviderSettings(BaseModel):
    openai_base_url: BaseUrl | None = Field(
        None, validation_alias="OPENAI_BASE_URL", description="The default provider. With only a key, OpenAI itself."
    )
    openai_api_key: SecretStr | None = Field(
        None, validation_alias="OPENAI_API_KEY", description="The default provider's key."
    )
    model: str | None = Field(None, description="The default chat model. By default, the provider's only one.")
    context_window: Size | None = Field(
        None,
        description="The window of every model that has none in `models`. By default, from the provider's model list "
        "or the model's profile.",
    )
    tokenizer: str | None = Field(
        None, description="A Hugging Face repository or a local folder with the default model's tokenizer."
    )
    upstream_connect_seconds: float = Field(10, gt=0, description="How long connecting to a provider may take.")
    upstream_timeout_seconds: float = Field(300, gt=0, description="How long a reply that is not streamed may take.")
    upstream_silence_seconds: float = Field(180, gt=0, description="The longest pause before or within a stream.")
    upstream_retries: int = Field(
        2, ge=0, le=10, description="Further tries of a call that failed in passing, before its first token."
    )
    successors: dict[str, str] = Field(
        {}, description="For each model that has gone, the one that now serves its sessions and callers."
    )
    providers: dict[str, ProviderEntry] = Field({}, description="More providers, by a name of your choice.")
    models: dict[str, ModelEntry] = Field({}, description="Providers, profile overrides and prices, by model name.")

    @model_validator(mode="after")
    def _providers_exist(self) -> Self:
        for name, entry in self.models.items():
            if entry.provider is not None and entry.provider not in self.providers:
                raise ValueError(f"models.{name}.provider names {entry.provider!r}, which is not under [providers]")
        return self

    @model_validator(mode="after")
    def _successors_end(self) -> Self:
        for first in self.successors:
            name = first
            for _ in self.successors:
                name = self.successors.get(name, name)
            if name in self.successors:
                raise ValueError(f"successors goes round in a circle from {first!r}")
        return self
