"""National Drug Codes, which labels print with hyphens and claims hold as 11 digits."""

import re

NDC = "NDC"

_CODE = re.compile(r"(?i)NDC[/:|_ =]+(?:(\d{11})|(\d{4,5})-(\d{3,4})-(\d\d?))")


def eleven_digits(code: str) -> str | None:
    """Such as NDC/00111222333 for NDC/0111-2223-33, or None if it is no whole NDC."""
    if not (match := _CODE.fullmatch(code.strip())):
        return None
    digits, labeller, product, package = match.groups()
    return f"{NDC}/{digits or labeller.zfill(5) + product.zfill(4) + package.zfill(2)}"
