"""The operator's settings, from the environment and `longtalk.toml`. The environment wins."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from service.conversation.errors import Misconfigured
from service.conversation.options import Options, resolve
from service.conversation.settings.cache import CacheSettings
from service.conversation.settings.limits import LimitSettings
from service.conversation.settings.providers import ProviderSettings
from service.conversation.settings.recall import RecallSettings
from service.conversation.settings.summaries import SummarySettings
from service.conversation.validation import explain_invalid


def _as_browsers_send_it(origin: str) -> str:
    found = re.fullmatch(r"([a-z][a-z0-9+.-]*://[^\s/?#*@]+)/?", origin.lower())
    if not found:
        raise ValueError("an origin is a scheme and a host, such as https://shop.example, with no path and no `*`")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", found[1])


Origin = Annotated[str, AfterValidator(_as_browsers_send_it)]


class Defaults(Options):
    """What the server or a tenant sets for its sessions."""

    system: str | None = Field(None, description="The system prompt of every session that has none of its own.")


class Settings(BaseSettings, LimitSettings, CacheSettings, RecallSettings, SummarySettings, ProviderSettings):
    model_config = SettingsConfigDict(
        env_prefix="LONGTALK_", env_ignore_empty=True, extra="forbid", frozen=True, validate_by_name=True
    )

    data_dir: Path = Field(
        default_factory=lambda: user_data_path("longtalk"),
        description="Holds the SQLite database and the admin key. By default, the platform's user data folder.",
    )
    database_url: str | None = Field(None, description="`postgresql://…`. By default, SQLite in the data folder.")
    database_pool_size: int = Field(16, ge=1, description="Database connections in one process.")
    redis_url: str | None = Field(
        None, description="`redis://…`, `rediss://…` or `redis+cluster://…`. By default, embedded in the process."
    )
    redis_prefix: str = Field("longtalk", description="Leads every Redis key, so that installs can share a server.")
    admin_key: SecretStr | None = Field(None, description="By default, made at first start and kept in `data_dir`.")
    url: str = Field("http://127.0.0.1:8000", description="Where commands find the running service.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least that is logged.")
    tracing: bool = Field(False, description="Send OpenTelemetry spans to OTEL_EXPORTER_OTLP_ENDPOINT (extra `otel`).")
    drain_seconds: int = Field(60, ge=0, description="How long open requests and streams may run on after SIGTERM.")
    lease_seconds: float = Field(8, gt=0, description="How long a crashed process keeps a session or job to itself.")
    worker_concurrency: int = Field(
        22, ge=1, description="Jobs that one worker runs at once. One tenant gets about three quarters of them."
    )
    job_max_attempts: int = Field(6, ge=1, description="Paid or refused attempts after which a job gives up.")
    session_cache_mb: int = Field(40, ge=1, description="Memory in one process for sessions' recent messages.")
    implicit_session_days: float = Field(
        30, gt=0, description="Sessions that the OpenAI routes made by themselves are erased after this long unused."
    )
    retention_days: float | None = Field(None, gt=0, description="Erase every session after this long unused.")
    cors_origins: tuple[Origin, ...] = Field(
        (), description='A JSON list of the origins whose pages may call the API, such as `["https://shop.example"]`.'
    )
    defaults: Defaults = Field(Defaults(), description="Session settings and a system prompt for the whole server.")
    tenants: dict[str, Defaults] = Field({}, description="The same for each tenant, laid over `defaults`.")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    def options_for(self, tenant: str, *layers: dict[str, Any]) -> Options:
        configured = (self.defaults, self.tenants.get(tenant))
        return resolve(*(each.layer() for each in configured if each and each.model_fields_set), *layers)

    def system_for(self, tenant: str, *own: str | None) -> str | None:
        """The system prompt in force: the first of `own` that is set, the tenant's, or the server's. "" sends none."""
        layers = (*own, self.tenants.get(tenant, self.defaults).system, self.defaults.system)
        return next((system for system in layers if system is not None), None) or None


def load_settings() -> Settings:
    """Read the environment, and the file that `LONGTALK_CONFIG` names or else `./longtalk.toml`."""
    named = os.environ.get("LONGTALK_CONFIG")
    path = Path(named or "longtalk.toml")
    try:
        written = tomllib.loads(path.read_text("utf-8-sig")) if named or path.exists() else {}
    except (OSError, ValueError) as error:
        raise Misconfigured(f"Cannot read {path}: {error}") from None
    try:
        return Settings(**written)
    except ValidationError as error:
        faults = "; ".join(explain_invalid([fault])[1] for fault in error.errors())
        raise Misconfigured(f"Bad setting in {path} or a LONGTALK_ variable: {faults}") from None
    except ValueError as error:
        raise Misconfigured(f"Bad setting in a LONGTALK_ variable: {error}") from None
