"""Why the Hugging Face hub did not give a model, and what to do about it."""

from pairsight.core.errors import InputError, first_line

_OR_A_FOLDER = "or give a folder that holds the model."


class UnreachableModelError(InputError):
    """A hub model is not on disk, and the hub cannot be reached or offline mode is on."""


def _wait(retry_after: str | None) -> str:
    if not retry_after:
        return "in a few minutes"
    return f"in {retry_after} s" if retry_after.isdigit() else f"after {retry_after}"


def hub_error(name: str, error: BaseException, lacking: list[str]) -> InputError:
    """Word a failure of the hub's client. `lacking` names the gaps in a partial download."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0
    state = f"downloaded without its {' and '.join(lacking)}" if lacking else "not on disk"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return UnreachableModelError(
            f"{name}: {state}, and offline mode is on. "
            f"Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it, {_OR_A_FOLDER}"
        )
    if status >= 500 or (not status and isinstance(error, errors.HTTPError | ConnectionError)):
        return UnreachableModelError(
            f"{name}: {state}, and the Hugging Face hub cannot be reached ({first_line(error)}). "
            f"Check the connection and try again, {_OR_A_FOLDER}"
        )
    if isinstance(error, errors.GatedRepoError):
        return InputError(
            f"{name}: is a gated model. Accept its terms at https://huggingface.co/{name}, then "
            "run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.HfHubHTTPError) and status == 429:
        return InputError(
            f"{name}: the Hugging Face hub is limiting requests (429). Try again "
            f"{_wait(error.response.headers.get('Retry-After'))}. `hf auth login` raises the limit."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(
            f"{name}: the Hugging Face hub no longer has the revision that is needed. Point to a "
            "copy with --set backbone.name=DIR or --set text.name=DIR."
        )
    if status == 404 or isinstance(
        error, errors.RepositoryNotFoundError | errors.HFValidationError
    ):
        return InputError(
            f"{name}: neither a folder nor a model on the Hugging Face hub. Check the name (such "
            "as facebook/dinov2-small or timm/resnet18.tv_in1k). For a private model, run "
            "`hf auth login`."
        )
    if status in (401, 403):
        return InputError(
            f"{name}: the Hugging Face hub refused access ({status}). Check the name, and the "
            f"token in HF_TOKEN or from `hf auth login`, {_OR_A_FOLDER}"
        )
    if isinstance(error, OSError) and error.errno:
        return InputError(
            f"{name}: cannot be saved in the hub's cache ({first_line(error)}). "
            "Free some disk space, or set HF_HOME to a folder that you can write to."
        )
    return InputError(
        f"{name}: the download failed ({first_line(error)}). Try again, {_OR_A_FOLDER}"
    )
