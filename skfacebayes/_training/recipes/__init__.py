"""The recipes: the stages of each kind of model, and how they are trained."""

from collections.abc import Callable

from ..dataset import Dataset
from ..stages import Recipe
from .default import make_default_recipe
from .paper import make_frontal_recipe, make_profile_recipe

RECIPES: dict[str, Callable[[Dataset], Recipe]] = {
    "default": make_default_recipe,
    "paper-frontal": make_frontal_recipe,
    "paper-profile": make_profile_recipe,
}
