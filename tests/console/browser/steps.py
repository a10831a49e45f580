import pytest

ON_BOTH_STORES = pytest.mark.asyncio(loop_scope="session")
IN_BROWSER = [pytest.mark.on("embedded"), ON_BOTH_STORES]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def entry(page, seq):
    return page.locator(f".entry[data-seq='{seq}']")


async def confirm(page, name):
    await button(page.get_by_role("dialog"), name).click()


async def forgetful_session(api, **settings):
    """An early gate code, a standing wish, and more talk than the budget holds. Its one turn ends at 86."""
    session = await api.session(**{"system": "You sell shelves.", "context": {"max_history_tokens": 600}} | settings)
    talk = [f"Message {place} is about the delivery of a wooden shelf next week." for place in range(80)]
    await api.append(session, "The gate code is 7741.", "Noted.", "Always answer as a table.", "Yes.", *talk)
    await api.settled(session)
    await api.turn(session, "What is the gate code?")
    await api.settled(session)
    return session
