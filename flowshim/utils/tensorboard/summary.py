"""Values as TensorBoard's protocol buffers."""

import io
import wave
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.util.tensor_util import make_tensor_proto

from flowshim._core.arrays import to_array
from flowshim._core.tensor import Tensor


def make_np(x: Any) -> np.ndarray:
    return np.array(to_array(x)) if isinstance(x, Tensor) else np.asarray(x)


def _plugin_value(tag: str, plugin: str, tensor: Any, content: bytes = b"") -> Summary:
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin, content=content))
    return Summary(value=[Summary.Value(tag=tag, metadata=metadata, tensor=tensor)])


def scalar(
    name: str, tensor: Any, collections: Any = None, new_style: bool = False, double_precision: bool = False
) -> Summary:
    value = make_np(tensor).squeeze()
    if value.ndim:
        raise AssertionError(f"Tensor should contain one element, but has shape {value.shape}")
    if new_style:
        return _plugin_value(
            name, "scalars", make_tensor_proto(value.astype(np.float64 if double_precision else np.float32))
        )
    return Summary(value=[Summary.Value(tag=name, simple_value=float(value))])


def histogram_raw(
    name: str, min: float, max: float, num: int, sum: float, sum_squares: float, bucket_limits: Any, bucket_counts: Any
) -> Summary:
    buckets = {"bucket_limit": list(bucket_limits), "bucket": list(bucket_counts)}
    proto = HistogramProto(min=min, max=max, num=num, sum=sum, sum_squares=sum_squares, **buckets)
    return Summary(value=[Summary.Value(tag=name, histo=proto)])


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> Summary:
    values = make_np(values).astype(float).ravel()
    counts, edges = np.histogram(values, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    if not counts.any():
        raise ValueError("The histogram is empty: it has no values, or none that is finite")
    first, last = counts.nonzero()[0][[0, -1]]
    # Only right edges are stored, so an empty bucket marks the left end.
    buckets = edges[first : last + 2].tolist(), [0, *counts[first : last + 1].tolist()]
    return histogram_raw(name, values.min(), values.max(), len(values), values.sum(), values.dot(values), *buckets)


def _bytes_of(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else (pixels.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)


def _picture(tensor: Any, layout: str, columns: int = 8) -> Any:
    """A PIL image. A batch becomes a grid."""
    from PIL import Image

    pixels, layout = _bytes_of(make_np(tensor)), layout.upper()
    if pixels.ndim != len(layout) or len(set(layout)) != len(layout):
        raise AssertionError(f"an image of shape {pixels.shape} does not fit dataformats={layout!r}")
    for axis in "NC":
        if axis not in layout:
            pixels, layout = pixels[None], axis + layout
    pixels = pixels.transpose([layout.index(axis) for axis in "NHWC"])
    count, height, width, channels = pixels.shape
    columns = min(count, columns)
    grid = np.pad(pixels, [(0, -count % columns), (0, 0), (0, 0), (0, 0)]).reshape(-1, columns, height, width, channels)
    grid = grid.swapaxes(1, 2).reshape(-1, columns * width, channels)
    return Image.fromarray(grid.repeat(3, -1) if channels == 1 else grid)


def _encoded(tag: str, picture: Any, format: str = "PNG", **options: Any) -> Summary:
    buffer = io.BytesIO()
    picture.save(buffer, format=format, **options)
    proto = Summary.Image(
        height=picture.height,
        width=picture.width,
        colorspace=len(picture.getbands()),
        encoded_image_string=buffer.getvalue(),
    )
    return Summary(value=[Summary.Value(tag=tag, image=proto)])


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> Summary:
    return image_boxes(tag, tensor, [], rescale, dataformats)


def image_boxes(
    tag: str, tensor_image: Any, tensor_boxes: Any, rescale: float = 1, dataformats: str = "CHW", labels: Any = None
) -> Summary:
    from PIL import ImageDraw

    picture = _picture(tensor_image, dataformats)
    for i, box in enumerate(make_np(tensor_boxes).tolist()):
        ImageDraw.Draw(picture).rectangle(box, outline="red", width=2)
        if labels:
            ImageDraw.Draw(picture).text(box[:2], labels[i], fill="red")
    return _encoded(tag, picture.resize((int(picture.width * rescale), int(picture.height * rescale))))


def video(tag: str, tensor: Any, fps: float = 4) -> Summary:
    first, *rest = (_picture(frame, "NCHW") for frame in make_np(tensor).swapaxes(0, 1))
    return _encoded(tag, first, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> Summary:
    samples, buffer = (make_np(tensor).squeeze().clip(-1, 1) * 32767).astype("<i2"), io.BytesIO()
    if samples.ndim != 1:
        raise AssertionError("input tensor should be 1 dimensional.")
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        file.writeframes(samples.tobytes())
    proto = Summary.Audio(
        sample_rate=sample_rate,
        num_channels=1,
        length_frames=len(samples),
        encoded_audio_string=buffer.getvalue(),
        content_type="audio/wav",
    )
    return Summary(value=[Summary.Value(tag=tag, audio=proto)])


def text(tag: str, text: str) -> Summary:
    return _plugin_value(f"{tag}/text_summary", "text", make_tensor_proto([text.encode()]))


def pr_curve(tag: str, labels: Any, predictions: Any, num_thresholds: int = 127, weights: Any = None) -> Summary:
    from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

    count, labels = min(num_thresholds, 127), make_np(labels).astype(float)
    buckets, weights = np.floor(make_np(predictions) * (count - 1)), 1.0 if weights is None else make_np(weights)
    true, false = (
        np.histogram(buckets, count, (0, count - 1), weights=share * weights)[0][::-1].cumsum()[::-1]
        for share in (labels, 1 - labels)
    )
    precision, recall = true / np.maximum(1e-7, true + false), true / max(1e-7, true[0])
    table = np.stack([true, false, false[0] - false, true[0] - true, precision, recall]).astype(np.float32)
    return _plugin_value(
        tag, "pr_curves", make_tensor_proto(table), PrCurvePluginData(num_thresholds=count).SerializeToString()
    )


def hparams(hparam_dict: dict, metric_dict: dict, hparam_domain_discrete: dict | None = None) -> tuple[Summary, ...]:
    from tensorboard.plugins.hparams import api_pb2 as api
    from tensorboard.plugins.hparams import metadata, plugin_data_pb2

    experiment = api.Experiment(metric_infos=[api.MetricInfo(name=api.MetricName(tag=name)) for name in metric_dict])
    start = plugin_data_pb2.SessionStartInfo()
    for name, value in hparam_dict.items():
        if value is None:
            continue
        if isinstance(value, bool):
            start.hparams[name].bool_value, kind = value, api.DATA_TYPE_BOOL
        elif isinstance(value, str):
            start.hparams[name].string_value, kind = value, api.DATA_TYPE_STRING
        elif isinstance(value, (int, float, Tensor)):
            start.hparams[name].number_value, kind = float(value), api.DATA_TYPE_FLOAT64
        else:
            raise ValueError(f"hyperparameter {name!r} should be one of int, float, str, bool, or Tensor")
        info = experiment.hparam_infos.add(name=name, type=kind)
        if name in (hparam_domain_discrete or {}):
            info.domain_discrete.extend(hparam_domain_discrete[name])  # type: ignore[index]
    parts = {
        metadata.EXPERIMENT_TAG: {"experiment": experiment},
        metadata.SESSION_START_INFO_TAG: {"session_start_info": start},
        metadata.SESSION_END_INFO_TAG: {"session_end_info": plugin_data_pb2.SessionEndInfo(status=api.STATUS_SUCCESS)},
    }
    return tuple(
        _plugin_value(tag, metadata.PLUGIN_NAME, None, plugin_data_pb2.HParamsPluginData(**part).SerializeToString())
        for tag, part in parts.items()
    )
