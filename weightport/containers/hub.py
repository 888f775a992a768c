"""Fetch hf://owner/name[@revision][/file] from the Hugging Face hub or its cache."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from weightport.containers.byte_range import ByteRange, check_inside
from weightport.containers.paths import FOLDER_CONFIGS, STANDARD_WEIGHTS, choose_weights
from weightport.model.errors import WeightportError, error_about

_ADDRESS = re.compile(r"hf://(?:models/)?([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")
_NO_REPOSITORY_OR_REVISION = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError)


class Repository:
    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match:
            raise error_about(
                address,
                "is not a hub address.",
                "Write hf://owner/name[@revision][/file], such as hf://timm/resnet50.a1_in1k",
            )
        self.address, self.name = address, match[1]
        self.revision, self.file = unquote(match[2] or "main"), match[3] or ""
        check_inside(address, f"{self.name}/{self.revision}/{self.file}")

    @property
    def _folder(self) -> str:
        return self.file[: self.file.rfind("/") + 1]

    def weights(self) -> Path:
        """Fetch the weights, and pin their commit for the shards and configs, in case the branch moves."""
        path = self._find_weights()
        self.revision = path.parents[self.file.count("/")].name
        return path

    def _find_weights(self) -> Path:
        if self.file:
            return self.require(self.file)
        for name in STANDARD_WEIGHTS:
            if isinstance(path := self._cached(name), str):
                return Path(path)
        if fetched := self.fetch(STANDARD_WEIGHTS[0]):
            return fetched
        self.file = choose_weights(self.address, self._listing())
        return self.require(self.file)

    def fetch_configs(self) -> list[str]:
        """Bring the configs that lie beside the weights. Returns a note for each that could not be had."""
        notes = []
        for config in FOLDER_CONFIGS:
            try:
                path = self.fetch(self._folder + config)
                if path and b'"pretrained_cfg"' in ByteRange.open(path).head(1 << 20):
                    break  # timm keeps the preprocessing here, which spares a request
            except WeightportError as error:
                notes.append(f"Could not look for {config}, so it was not used. {error.message}")
        return notes

    def shard(self, name: str) -> Path:
        return self.require(self._folder + name)

    def require(self, name: str) -> Path:
        path = self.fetch(name)
        if path is None:
            raise WeightportError(
                f"{self.address}: the file {name} was not found in {self.name} at revision {self.revision}.",
                f"Check the name against the repository's list of files, or try hf://{self.name}",
                self.address,
            )
        return path

    def fetch(self, name: str) -> Path | None:
        """The cached or downloaded file; None if the repository has none of that name."""
        if (cached := self._cached(name)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the client lets its HTTP library's errors through
            # Mirrors answer 404 without saying what is missing.
            if _status(cause := _cause(error)) == 404 and not isinstance(cause, _NO_REPOSITORY_OR_REVISION):
                return None
            raise self._failure(error) from error

    def _listing(self) -> list[str]:
        from huggingface_hub import HfApi  # slow to import, and seldom needed

        try:
            return HfApi().list_repo_files(self.name, revision=self.revision)
        except Exception as error:
            raise self._failure(error) from error

    def _cached(self, name: str) -> object:
        """The file's path as text; a marker if it is known to be absent; None if the cache cannot tell."""
        with suppress(OSError, ValueError):  # a download then says what is wrong with the name or the cache
            return try_to_load_from_cache(self.name, name, revision=self.revision)
        return None

    def _failure(self, error: Exception) -> WeightportError:
        cause = _cause(error)
        status = _status(cause)
        log_in = "log in with `hf auth login` or set HF_TOKEN"
        if isinstance(cause, errors.GatedRepoError):
            fault, remedy = f"{self.name} is gated", f"Accept its terms on its hub page, then {log_in}."
        elif isinstance(cause, errors.RevisionNotFoundError):
            fault, remedy = f"the revision {self.revision} was not found", "Give a branch, a tag or a commit."
        elif isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError) or status == 404:
            fault = f"{self.name} was not found on the hub"
            remedy = f"Check the name. If it is private, {log_in}."
        elif status in (401, 403):
            fault = f"the hub refused access to {self.name} (HTTP {status})"
            remedy = f"Check the name. If it is private or gated, {log_in}."
        elif status is not None:
            fault, remedy = f"the hub answered with HTTP {status}", "Try again later."
        elif constants.HF_HUB_OFFLINE:
            fault = "it is not in the cache, and offline mode is on"
            remedy = "Unset HF_HUB_OFFLINE, or give the path of a local copy."
        elif type(cause) in (OSError, PermissionError, NotADirectoryError, FileExistsError):
            fault = f"the download failed ({cause})"
            remedy = f"Check space and permissions in {constants.HF_HUB_CACHE}."
        else:
            fault = f"the hub could not be reached; this machine seems to be offline ({cause})"
            remedy = "Check the connection, or give the path of a local copy."
        return WeightportError(f"Could not fetch {self.address}: {fault}.", remedy, self.address)


def _cause(error: Exception) -> BaseException:
    """When the first request fails, the client reports a miss in its cache, caused by the real fault."""
    return error.__cause__ or error if isinstance(error, errors.LocalEntryNotFoundError) else error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
