"""Checks that what an operator adds to every prompt, a pin or a corrected summary, will fit in it."""

from service.context.budget import plan_budget
from service.context.layout import pinned_part
from service.conversation.errors import InvalidRequest, UpstreamFailed
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session
from service.services import Services
from service.summaries import policy

_TURN_TOKENS = 500
"""Pins must leave this much for the user's next message, or a quarter of a smaller prompt."""
_SHORT_CORRECTION_TOKENS = 24
"""A summary this short has room under any budget that can hold one."""


async def check_pin(services: Services, session: Session, message: StoredMessage) -> None:
    """Refuse a pin that would make turns fail. Pins may exceed the cap on history, but not that on the prompt."""
    options = services.settings.options_for(session.tenant, session.options).context
    counter, allowed = await services.models.counter(session.model), options.max_prompt_tokens
    try:
        model = await services.models.get(session.model)
    except UpstreamFailed:
        if allowed is None:
            raise
    else:
        limits = {"max_input": model.profile.max_input_tokens, "max_output": model.profile.max_output_tokens}
        allowed = plan_budget(options, window=model.window, **limits, output_cap=None, recent=(), new=()).prompt
    others = await services.log.at(session, {pin.seq for pin in session.pins if pin.reason == "manual"} - {message.seq})
    # The last turn shows what its client adds: tools, and perhaps a system prompt of its own.
    last = await services.log.read_turns(session, limit=1, newest_first=True)
    used = last[0].record["context"]["tokens"] if last else {"system": 0, "overhead": counter.overhead({})}
    instructions = services.settings.system_for(session.tenant, session.system)
    system = counter.message({"role": "system", "content": instructions}) if instructions else 0
    fixed = max(system, used["system"]) + used["overhead"] + sum(pinned_part(each, counter).tokens for each in others)
    room, needed = allowed - fixed - min(_TURN_TOKENS, allowed // 4), pinned_part(message, counter).tokens
    if needed > room:
        raise InvalidRequest(
            f"This message has {needed} tokens, but a prompt of {allowed} has room for {max(room, 0)} more beside the "
            "system prompt, tools, other pins and a new turn. Unpin another message, or raise the prompt's limit.",
            code="pin_too_large",
            param="pinned",
        )


async def check_correction(services: Services, session: Session, text: str) -> None:
    """Refuse a summary that a full prompt would cut. It may take up to twice the summary's usual share."""
    options = services.settings.options_for(session.tenant, session.options).context
    if not options.summarises:
        options = options.model_copy(update={"strategy": "summary"})
    model = await services.models.get(session.model)
    share = policy.standing_shares(services.settings, session, options, model).summary
    room, needed = max(2 * share - _SHORT_CORRECTION_TOKENS, share, _SHORT_CORRECTION_TOKENS), model.counter.text(text)
    if needed > room:
        raise InvalidRequest(
            f"This summary has {needed} tokens, but a prompt has room for {room}. Shorten it, or raise "
            "context.max_history_tokens.",
            code="summary_too_long",
            param="text",
        )
