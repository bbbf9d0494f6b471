"""The query parameters of a prediction. None that a request gives is left unused."""

from collections import Counter
from typing import get_origin

from fastapi import Request
from pydantic import BaseModel, Field

from pairsight.core.errors import InputError

MAX_TOP_K = 100
MAX_NAME_LENGTH = 1000


class Options(BaseModel):
    """What a request may ask for, beside its photos."""

    top_k: int = Field(5, ge=1, le=MAX_TOP_K, description="How many pairs and values to give.")
    min_probability: float = Field(
        0, ge=0, le=1, description="Mark the answer `unsure` below this probability."
    )
    target_accuracy: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Mark answers `unsure` so that this share of the others is right.",
    )
    object: str | None = Field(
        None, max_length=MAX_NAME_LENGTH, description="The object, if it is known already."
    )
    attribute: str | None = Field(
        None, max_length=MAX_NAME_LENGTH, description="The attribute, if it is known already."
    )
    pairs: list[str] = Field(
        [], description="Choose only among these, each written `attribute,object`."
    )
    preview: bool = Field(False, description="Add a small JPEG of the photo, as a data address.")


def check_query(request: Request, options: type[BaseModel] | None = None) -> None:
    """Refuse a parameter that a route does not take, and two values where one is used."""
    known = options.model_fields if options else {}
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            takes = ", ".join(known) or "none"
            raise InputError(f"There is no parameter {name!r}. This route takes {takes}.")
        if count > 1 and get_origin(known[name].annotation) is not list:
            raise InputError(f"The parameter {name!r} is given {count} times. Give it once.")
