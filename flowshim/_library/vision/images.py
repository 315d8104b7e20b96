"""torch.ops.image, behind torchvision.io. Pillow, which torchvision requires, does the coding."""

import io
import os

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from ..._core import dtypes
from ..._core.declare import ops
from ..._core.errors import refuse, require
from ..._core.tensor import Tensor
from ..registration import lasting

_MODES = (None, "L", "LA", "RGB", "RGBA")  # by the values of ImageReadMode
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP")


def _read_file(filename: str) -> Tensor:
    try:
        data = np.fromfile(filename, np.uint8)
    except OSError as error:
        raise RuntimeError(str(error)) from error
    require(data.size, "Expected a non empty file")
    return ops.from_numpy(data)  # type: ignore[no-any-return]


def _bytes_of(data: Tensor) -> bytes:
    require(data.dtype is dtypes.uint8 and data.dim() == 1, "Expected a 1-dimensional torch.uint8 tensor")
    return data.numpy().tobytes()  # type: ignore[no-any-return]


def _write_file(filename: str, data: Tensor) -> None:
    with open(os.fspath(filename), "wb") as file:
        file.write(_bytes_of(data))


def _planes(pixels: np.ndarray) -> Tensor:
    return ops.from_numpy(np.atleast_3d(pixels).copy()).movedim(-1, -3)  # type: ignore[no-any-return]


def _png_as(image: Image.Image, mode: str) -> np.ndarray:
    if mode.startswith("RGB") or image.mode in ("1", "L", "LA"):
        return np.asarray(image.convert(mode))
    colours = np.asarray(image.convert("RGBA"))
    gray = colours[..., :3].astype(np.int64) @ [9794, 19234, 3740] >> 15  # as libpng weighs them, and it rounds down
    return np.stack([gray.astype(np.uint8), colours[..., 3]][: len(mode)], -1)


def _decode(formats: tuple[str, ...], data: Tensor, mode: int = 0, apply_exif_orientation: bool = False) -> Tensor:
    encoded, wanted = _bytes_of(data), _MODES[mode]
    try:
        image: Image.Image = Image.open(io.BytesIO(encoded), formats=formats)
        kind = image.format
        if kind == "GIF":
            frames = [_planes(np.asarray(frame.convert("RGB"))) for frame in ImageSequence.Iterator(image)]
            return ops.stack(frames).squeeze(0)  # type: ignore[no-any-return]
        if kind == "PNG" and encoded[24] == 16 and (image.mode != "I;16" or wanted not in (None, "L")):
            refuse("decoding a 16-bit PNG in colour", "Pillow keeps only 8 of its bits")
        if kind == "JPEG" and wanted == "L":
            image.draft("L", None)  # the file's own luma, which is not that of its colours
        image.load()
    except OSError as error:
        raise RuntimeError(f"Unsupported or broken image: expected {' or '.join(formats)}. {error}") from error
    if apply_exif_orientation:
        image = ImageOps.exif_transpose(image)
    if image.mode == "CMYK" and wanted is None:
        return _planes(255 - np.asarray(image))
    if image.mode == "I;16" or (kind == "WEBP" and wanted in ("L", "LA")):
        wanted = None
    if kind == "PNG" and wanted is not None:
        return _planes(_png_as(image, wanted))
    wanted = wanted or ("L" if image.mode == "1" else None)
    return _planes(np.asarray(image.convert(wanted) if wanted else image))


def _encode(data: Tensor, kind: str, **options: int) -> Tensor:
    require(data.dtype is dtypes.uint8, "Input tensor dtype should be uint8")
    require(data.dim() == 3, "Input data should be a 3-dimensional tensor")
    require(len(data) in (1, 3), f"The number of channels should be 1 or 3, got: {len(data)}")
    file = io.BytesIO()
    Image.fromarray(data.permute(1, 2, 0).squeeze(2).contiguous().numpy()).save(file, kind, **options)
    return ops.from_numpy(np.frombuffer(file.getvalue(), np.uint8).copy())  # type: ignore[no-any-return]


_DECODING = "(Tensor data, int mode, bool apply_exif_orientation=False) -> Tensor"
for _schema, _kernel in {
    "read_file(str filename) -> Tensor": _read_file,
    "write_file(str filename, Tensor data) -> ()": _write_file,
    f"decode_image{_DECODING}": lambda *args: _decode(_FORMATS, *args),
    f"decode_jpeg{_DECODING}": lambda *args: _decode(("JPEG",), *args),
    f"decode_png{_DECODING}": lambda *args: _decode(("PNG",), *args),
    "decode_gif(Tensor data) -> Tensor": lambda data: _decode(("GIF",), data),
    "decode_webp(Tensor encoded_data, int mode) -> Tensor": lambda *args: _decode(("WEBP",), *args),
    "encode_jpeg(Tensor data, int quality) -> Tensor": lambda data, level: _encode(data, "JPEG", quality=level),
    "encode_png(Tensor data, int compression_level) -> Tensor": lambda x, n: _encode(x, "PNG", compress_level=n),
}.items():
    lasting("image").impl(lasting("image").define(_schema), _kernel, "CPU")  # type: ignore[arg-type]
