import pytest

from tests.cli.commands import Longtalk, refusing_port
from tests.support.hosted.claude import Claude
from tests.support.hosted.stand_in import KEY, Says
from tests.support.model import Failure


def verdicts(ran):
    return {line.split()[1]: line.split()[0] for line in ran.out.splitlines() if not line.startswith(" ")}


async def test_a_sound_install_passes_and_is_left_alone(store, model):
    ran = await Longtalk.beside(store, model)("doctor")
    assert verdicts(ran) == dict.fromkeys(("database", "redis", "provider", "window", "tokenizer"), "ok")
    assert (ran.code, "8,192 tokens" in ran.out) == (0, True)
    assert not store["data_dir"].exists()


@pytest.mark.on("postgres")
async def test_each_fault_comes_with_its_mend(store, model, postgres, tmp_path):
    async def doctor(**env):
        return await Longtalk.beside(store, model, **env)("doctor")

    with refusing_port() as held:
        address = f"127.0.0.1:{held.getsockname()[1]}"
        ran = await doctor(
            LONGTALK_DATABASE_URL=f"postgresql://me:secret@{address}/x",
            LONGTALK_REDIS_URL=f"redis://:secret@{address}",
            OPENAI_BASE_URL=f"http://{address}/v1",
        )
    assert (ran.code, list(verdicts(ran).values())) == (1, ["FAIL", "FAIL", "FAIL", "skip", "skip"])
    assert all(name in ran.out for name in ("LONGTALK_DATABASE_URL", "LONGTALK_REDIS_URL", "OPENAI_BASE_URL"))
    assert "secret" not in ran.out

    model.say(Failure(401))
    ran = await doctor(LONGTALK_DATABASE_URL=postgres.url("absent"))
    assert "createdb" in ran.out
    assert (verdicts(ran)["provider"], "OPENAI_API_KEY" in ran.out) == ("FAIL", True)

    model.listed = [{"id": "home-made"}]
    (tmp_path / "broken.db").write_text("This is no database." * 99)
    ran = await doctor(LONGTALK_DATABASE_URL=f"sqlite:///{tmp_path}/broken.db")
    assert [verdicts(ran)[each] for each in ("database", "window", "tokenizer")] == ["FAIL", "FAIL", "note"]
    assert all(name in ran.out for name in ("backup", "LONGTALK_CONTEXT_WINDOW", "LONGTALK_TOKENIZER"))


@pytest.mark.on("embedded")
async def test_live_tries_a_stream_a_tool_loop_and_the_cache_and_a_retired_model_is_named(api, store, model, tmp_path):
    await api.session(model="claude-sonnet-4-5")
    async with Claude() as claude:
        claude.say("OK", "One.", Says(calls=[("get_code", '{"door":"front"}')], thinking="Hm."), "It is 7421.")
        config = tmp_path / "hosted.toml"
        config.write_text(
            f'[providers.a]\nbase_url = "{claude.url}"\nkind = "anthropic"\napi_key_env = "A"\nmodels = ["claude-*"]'
        )
        env = {"LONGTALK_CONFIG": str(config), "LONGTALK_MODEL": claude.model, "A": KEY}
        ran = await Longtalk.beside(store, model, **env)("doctor", "--live")
    assert [verdicts(ran)[each] for each in ("stream", "tools", "cache", "models")] == ["ok", "ok", "ok", "FAIL"]
    assert """LONGTALK_SUCCESSORS='{"claude-sonnet-4-5":"claude-sonnet-5-5"}'""" in ran.out
    assert (claude.refusals, claude.read_share > 0.4) == ([], True)
