"""What a method needs of the library: what it declares, and what its overrides imply."""

from dataclasses import replace

from pairsight.methods.interface import Method, Needs
from pairsight.recipes.schema import Recipe


def needs_of(recipe: Recipe) -> Needs:
    """Return the method's `Needs`. Overriding `preview` or `survey` is enough to ask for it."""
    kind = recipe.method_type
    declared = kind.needs(recipe.method_settings)
    return replace(
        declared,
        preview=declared.preview or kind.preview is not Method.preview,
        survey=declared.survey or kind.survey is not Method.survey,
    )


def can_gain_words(recipe: Recipe) -> bool:
    """Whether each pair's score is cheap, and one that other candidates do not change."""
    needs = needs_of(recipe)
    keeps_tokens = needs.tokens and not needs.drops_tokens
    return not (recipe.method_type.has_normaliser or keeps_tokens or needs.upper_blocks)
