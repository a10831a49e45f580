"""The data files of the `eval` commands."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from service.conversation.errors import InvalidRequest
from service.conversation.jsontext import loads
from service.conversation.validation import explain_invalid

Row = TypeVar("Row", bound=BaseModel)


def read_rows(path: Path, shape: type[Row]) -> Iterator[Row]:
    """The rows of a JSON Lines file, gzipped if the name ends in .gz."""
    number = 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
            for number, line in enumerate(lines, 1):  # noqa: B007 (errors name it)
                if line.strip():
                    yield shape.model_validate(loads(line))
    except ValidationError as error:
        raise InvalidRequest(f"{path}, line {number}: {explain_invalid(error.errors())[1]}.") from None
    except ValueError as error:
        raise InvalidRequest(f"{path}, line {number} is not JSON: {error}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidRequest(f"Cannot read {path}: {error}.") from None
