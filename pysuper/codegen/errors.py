"""How the code generator refuses a launch."""

from typing import Literal

from pysuper.errors import Error


class Unsupported(Error):
    """No kernel can be made of a launch. `what` names the kind of decision that has to change."""

    def __init__(self, what: Literal["algebra", "schedule", "sizes"], message: str) -> None:
        super().__init__(message)
        self.what = what
