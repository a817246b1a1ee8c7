"""External data: finding a tensor's bytes in a side file, without trusting what the model says."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from onnxgraft.model.files.diagnosis import failed_download
from onnxgraft.model.files.sources import Source, Span
from onnxgraft.model.graph.codec import find_all
from onnxgraft.model.graph.errors import FileError
from onnxgraft.model.graph.records import EXTERNAL, Entry, Model, Tensor
from onnxgraft.model.graph.wire import Payload

_MAX_HELD = 16  # side files kept open, to outlive a move; some models have one for each weight


@dataclass(frozen=True)
class Placement:
    """Bytes in a side file, and the model file that refers to them by `location`."""

    home: Path
    location: str
    span: Span

    @property
    def entries(self) -> tuple[Entry, ...]:
        return location_entries(self.location, self.span.offset, self.span.size)


def location_entries(location: str, offset: int, size: int) -> tuple[Entry, ...]:
    return Entry("location", location), Entry("offset", str(offset)), Entry("length", str(size))


@dataclass(frozen=True, eq=False)
class SideData(Payload):
    """A tensor's external bytes: where they were found, then each place where a save has put a copy."""

    location: str
    size: int
    fault: str = ""  # why they cannot be read
    placements: list[Placement] = field(default_factory=list)
    located: Path | None = None  # where the user said that the file is

    def chunks(self) -> Iterator[bytes]:
        if self.fault:
            raise FileError(self.fault)
        intact = (each for each in self.placements if each.span.source.is_in_place())
        return next(intact, self.placements[0]).span.chunks()


def home_of(path: Path) -> Path:
    """One spelling for a model's path. A link stays a link: side files are looked for beside it."""
    return path.parent.resolve() / path.name


class SideFiles:
    """Binds the external tensors of one model as it is read."""

    def __init__(self, model_path: Path, located: Mapping[str, Path] | None = None) -> None:
        self._home = home_of(model_path)
        self._located = located or {}  # by the user, who may point anywhere
        self._sources: dict[str, Source] = {}
        self._bound: dict[tuple[str, int, int], SideData] = {}  # tied weights stay tied

    def bind(self, tensor: Tensor) -> Tensor:
        if tensor.data_location != EXTERNAL:
            return tensor
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            data = self._find(location, entries, tensor)
        except FileError as error:
            data = SideData(location, tensor.byte_size, str(error))
        return replace(tensor, side_data=data)

    def _find(self, location: str, entries: dict[str, str], tensor: Tensor) -> SideData:
        if location not in self._sources:
            self._sources[location] = self._open(location)
        source = self._sources[location]
        try:
            offset = int(entries.get("offset") or 0)
            size = int(entries.get("length") or 0) or tensor.byte_size
        except ValueError:
            offset = size = -1
        if offset < 0 or size < 0:
            raise FileError(f"The offset or length of {tensor.name!r} in {location!r} is not a valid number.")
        if offset + size > source.size:
            cause = failed_download(b"".join(source.chunks(0, min(source.size, 64))))
            cause = cause or "is shorter than the model says; it may be cut short"
            raise FileError(f"The side file {location!r} {cause}.")
        now = location
        if location in self._located and source.path.is_relative_to(self._home.parent):
            now = source.path.relative_to(self._home.parent).as_posix()
        placement = Placement(self._home, now, Span(source, offset, size))
        data = SideData(location, size, "", [placement], self._located.get(location))
        return self._bound.setdefault((location, offset, size), data)

    def _open(self, location: str) -> Source:
        # An impossible name, or a loop of links, is as good as missing.
        with suppress(OSError, ValueError, RuntimeError):
            path = self._located.get(location) or self._inside(location)
            if path.is_file():
                source = Source(path)
                if len(self._sources) < _MAX_HELD:
                    source.hold()
                return source
        raise FileError(f"The side file {location!r} is missing from {self._home.parent}.")

    def _inside(self, location: str) -> Path:
        spelled = PureWindowsPath(location)  # knows both kinds of slash, and drives
        if not spelled.anchor and ".." not in spelled.parts:
            path = (self._home.parent / location).resolve()
            # In the Hugging Face cache, a model and its side file are both links into one other folder.
            if any(map(path.is_relative_to, (self._home.parent, self._home.resolve().parent))):
                return path
        raise FileError(f"The side file {location!r} is outside the model's folder, so it is not read.")


def side_data(model: Model) -> list[SideData]:
    found = (tensor.side_data for tensor in find_all(model, Tensor))
    return list(dict.fromkeys(data for data in found if isinstance(data, SideData)))


def located(model: Model) -> dict[str, Path]:
    """The side files that the user pointed out, and whose weights no save has copied since."""
    return {it.location: it.located for it in side_data(model) if it.located and len(it.placements) == 1}


def side_faults(model: Model) -> list[str]:
    """Why some weights cannot be read, each reason once."""
    return list(dict.fromkeys(data.fault for data in side_data(model) if data.fault))
