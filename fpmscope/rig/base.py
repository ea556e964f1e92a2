"""The base class and the colour type of the rig models."""

from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from fpmscope.errors import RigError
from fpmscope.rig.validation import create_rig_error

Colour = Literal["red", "green", "blue"]
COLOURS: tuple[Colour, ...] = get_args(Colour)


class RigBaseModel(BaseModel):
    """Frozen, and strict about keys so that a typo cannot pass as a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    if not TYPE_CHECKING:  # type checkers keep each model's own signature

        def __init__(self, /, *args, **values):
            model = type(self)
            if args:
                names = ", ".join(model.model_fields)
                raise RigError(f"{model.__name__} takes only keyword arguments: {names}.")
            try:
                super().__init__(**values)
            except ValidationError as error:
                raise create_rig_error(error, model, model.__name__) from None

        # Without this, pydantic calls __init__ for nested models, and errors lose their key path.
        __init__.__pydantic_base_init__ = True

        def __setattr__(self, name, value):
            try:
                super().__setattr__(name, value)
            except ValidationError:
                message = f"{name} is read-only. Use .changed({name}=...) for a copy."
                raise RigError(message, parameter=name) from None

    def changed(self, /, **changes: Any) -> Self:
        """A copy with some keys replaced. Unlike `model_copy`, it validates the new values."""
        return type(self)(**dict(self) | changes)
