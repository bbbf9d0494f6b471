"""The other sites whose pages may read the server's answers."""

from pydantic import HttpUrl, ValidationError

from pairsight.core.errors import InputError


def as_origin(address: str) -> str:
    """Spell a site as browsers do, since a request's origin is compared letter for letter.

    >>> as_origin("HTTPS://Shop.example:443/"), as_origin("http://localhost:3000")
    ('https://shop.example', 'http://localhost:3000')
    """
    refusal = InputError(
        f"--allow-origin {address!r} does not name one site. Give its scheme, host and any port, "
        "as in https://shop.example or http://localhost:3000, and repeat the option for each site."
    )
    try:
        url = HttpUrl(address)
    except ValidationError:
        raise refusal from None
    if url.path != "/" or url.query or url.fragment or url.username or {*"*,"} & {*address}:
        raise refusal
    return str(url).removesuffix("/")
