"""Log lines on standard error."""

import logging

from service.conversation.settings import Settings


def configure_logging(settings: Settings) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s", force=True)
    logging.getLogger("service").setLevel(settings.log_level.upper())
