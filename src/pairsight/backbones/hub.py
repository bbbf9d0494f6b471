"""Fetching from the Hugging Face hub whatever its local cache lacks of a model."""

import glob
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from pairsight.backbones.hub_errors import hub_error
from pairsight.backbones.model_files import SHARD_INDEX, WEIGHT_PATTERNS, has_all_weights, readers
from pairsight.core.console import say, size_text
from pairsight.core.errors import InputError, first_line

_DESCRIPTIONS = (".json", ".txt", ".model")
_TOKENIZER_SETTINGS = "tokenizer_config.json"


def _lacking(name: str, folder: Path) -> list[str]:
    """Name the missing parts of a snapshot, which other programs fill only as far as they need."""
    from huggingface_hub import try_to_load_from_cache

    try:
        parts = {"weights": has_all_weights(folder), **readers(folder)}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder}: its config.json or its list of shards cannot be read "
            f"({first_line(error)}). Delete that folder, and the model is downloaded again."
        ) from error
    if parts.get("tokenizer"):
        # The cache also remembers the files that a repository does not have.
        known = try_to_load_from_cache(name, _TOKENIZER_SETTINGS, revision=folder.name)
        parts[_TOKENIZER_SETTINGS] = known is not None
    return [part for part, present in parts.items() if not present]


def _wanted(files: list[str], folder: Path | None) -> list[str]:
    wanted = [file for file in files if file.endswith(_DESCRIPTIONS)]
    if folder and has_all_weights(folder):
        # Weights in a second format would change the fingerprint that stored runs are pinned to.
        wanted = [file for file in wanted if not file.endswith(SHARD_INDEX)]
    else:
        formats = ([file for file in files if fnmatch(file, kind)] for kind in WEIGHT_PATTERNS)
        wanted += next(filter(None, formats), [])
    return [file for file in wanted if not (folder and (folder / file).is_file())]


def _download(name: str, revision: str | None, folder: Path | None) -> Path:
    from huggingface_hub import HfApi, RepoFile, constants, hf_hub_download, snapshot_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    # `snapshot_download` hides why the hub failed once a snapshot exists, so it is asked first.
    api = HfApi()
    commit = api.model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT).sha
    tree = api.list_repo_tree(name, revision=commit, recursive=True)
    sizes = {entry.path: entry.size or 0 for entry in tree if isinstance(entry, RepoFile)}
    wanted = _wanted(list(sizes), folder)
    if wanted or not folder:
        size = sum(sizes[file] for file in wanted)
        amount = f" ({size_text(max(size, 1e5))})" if size else ""
        what = f"the rest of {name}" if folder else name
        say(f"Downloading {what}{amount} from the Hugging Face hub.")
        patterns = [glob.escape(file) for file in wanted]
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    if absent := [file for file in wanted if not (folder / file).is_file()]:
        raise ConnectionError(f"{absent[0]} did not arrive")
    if "config.json" in sizes and _TOKENIZER_SETTINGS in _lacking(name, folder):
        with suppress(RemoteEntryNotFoundError):  # The cache notes this answer for next time.
            hf_hub_download(name, _TOKENIZER_SETTINGS, revision=folder.name)
    return folder


def snapshot(name: str, revision: str | None) -> Path:
    """Return the cache's folder for a model. One that is complete needs no network."""
    from huggingface_hub import try_to_load_from_cache

    folder, lacking = None, []
    try:
        if isinstance(config := try_to_load_from_cache(name, "config.json", None, revision), str):
            # The rest must come from the same commit as the files that are there.
            folder = Path(config).parent
            revision, lacking = folder.name, _lacking(name, folder)
            if not lacking:
                return folder
        return _download(name, revision, folder)
    except InputError:
        raise
    except Exception as error:  # The hub's client raises its HTTP library's types too.
        if folder and "weights" not in lacking and any(readers(folder).values()):
            # One tower of a dual encoder works without the other's files.
            say(f"{name} lacks its {lacking[0]}, which the hub did not give. Using the rest.")
            return folder
        raise hub_error(name, error, lacking) from error
