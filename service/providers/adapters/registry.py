"""The adapter for each value of a model's `api`."""

from service.conversation.settings.providers import Api
from service.providers.adapters.anthropic import AnthropicAdapter
from service.providers.adapters.chat import ChatAdapter
from service.providers.adapters.protocol import Adapter
from service.providers.adapters.responses import ResponsesAdapter

ADAPTERS: dict[Api, Adapter] = {"chat": ChatAdapter(), "responses": ResponsesAdapter(), "anthropic": AnthropicAdapter()}
