"""SummaryWriter, on the tensorboard package's event files."""

import json
import os
import socket
import time
import urllib.parse
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from flowshim.utils.tensorboard import summary


class FileWriter:
    def __init__(self, log_dir: Any, max_queue: int = 10, flush_secs: int = 120, filename_suffix: str = "") -> None:
        self.event_writer = EventFileWriter(str(log_dir), max_queue, flush_secs, filename_suffix)
        self.get_logdir = self.event_writer.get_logdir
        self.flush = self.event_writer.flush
        self.close = self.event_writer.close

    def add_event(self, event: Event, step: Any = None, walltime: float | None = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(step)
        self.event_writer.add_event(event)

    def add_summary(self, summary: Summary, global_step: Any = None, walltime: float | None = None) -> None:
        self.add_event(Event(summary=summary), global_step, walltime)


def _default_bins() -> list[float]:
    edges = [1e-12]
    while edges[-1] * 1.1 < 1e20:
        edges.append(edges[-1] * 1.1)
    return [*(-edge for edge in reversed(edges)), 0, *edges]


class SummaryWriter:
    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir or os.path.join(
            "runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        )
        self._options = max_queue, flush_secs, filename_suffix
        self.all_writers: dict[str, FileWriter] = {}
        self.default_bins = _default_bins()
        self._projector_entries: list[str] = []
        writer = self._get_file_writer()
        if purge_step is not None:
            writer.add_event(Event(file_version="brain.Event:2"), purge_step)
            writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), purge_step)

    def _get_file_writer(self, folder: str = "") -> FileWriter:
        if folder not in self.all_writers:
            self.all_writers[folder] = FileWriter(
                f"{self.log_dir}/{folder}" if folder else self.log_dir, *self._options
            )
        return self.all_writers[folder]

    @property
    def file_writer(self) -> FileWriter:
        return self._get_file_writer()

    def get_logdir(self) -> Any:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: Any = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        self.file_writer.add_summary(
            summary.scalar(tag, scalar_value, None, new_style, double_precision), global_step, walltime
        )

    def add_scalars(self, main_tag: str, tag_scalar_dict: dict, global_step: Any = None, walltime: Any = None) -> None:
        for tag, value in tag_scalar_dict.items():
            writer = self._get_file_writer(f"{main_tag.replace('/', '_')}_{tag}")
            writer.add_summary(summary.scalar(main_tag, value), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: Any = None,
        max_bins: int | None = None,
    ) -> None:
        bins = self.default_bins if isinstance(bins, str) and bins == "tensorflow" else bins
        self.file_writer.add_summary(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: int,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: Any = None,
    ) -> None:
        value = summary.histogram_raw(tag, min, max, num, sum, sum_squares, bucket_limits, bucket_counts)
        self.file_writer.add_summary(value, global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "CHW"
    ) -> None:
        self.file_writer.add_summary(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        value = summary.image_boxes(
            tag, img_tensor, box_tensor, rescale, dataformats, [labels] if isinstance(labels, str) else labels
        )
        self.file_writer.add_summary(value, global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: Any = None
    ) -> None:
        from matplotlib import pyplot
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        pictures = []
        for one in figure if isinstance(figure, list) else [figure]:
            canvas = FigureCanvasAgg(one)
            canvas.draw()
            pictures.append(np.array(canvas.buffer_rgba())[..., :3])
            if close:
                pyplot.close(one)
        self.add_image(tag, np.stack(pictures), global_step, walltime, "NHWC")

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Any = None, fps: float = 4, walltime: Any = None
    ) -> None:
        self.file_writer.add_summary(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: Any = None, sample_rate: int = 44100, walltime: Any = None
    ) -> None:
        self.file_writer.add_summary(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: Any = None) -> None:
        self.file_writer.add_summary(summary.text(tag, text_string), global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Any = None,
    ) -> None:
        self.file_writer.add_summary(
            summary.pr_curve(tag, labels, predictions, num_thresholds, weights), global_step, walltime
        )

    def add_hparams(
        self,
        hparam_dict: dict,
        metric_dict: dict,
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        parts = summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        with SummaryWriter(os.path.join(self.log_dir, run_name or str(time.time()))) as run:
            for part in parts:
                run.file_writer.add_summary(part, global_step)
            for name, value in metric_dict.items():
                run.add_scalar(name, value, global_step)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        warnings.warn("add_graph needs TorchScript's tracer, so the model is logged as text instead", stacklevel=2)
        self.add_text("graph", "    " + repr(model).replace("\n", "\n    "))

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        rows, step = summary.make_np(mat), str(global_step or 0).zfill(5)
        if rows.ndim != 2 or any(labels is not None and len(labels) != len(rows) for labels in (metadata, label_img)):
            raise AssertionError("mat should be 2D, with one label for each of its rows")
        inner = Path(step, urllib.parse.quote(tag, safe=" "))
        folder = Path(self.log_dir, inner)
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / "tensors.tsv", rows, "%.9g", "\t")
        entry = f'tensor_name: {json.dumps(f"{tag}:{step}", ensure_ascii=False)}\ntensor_path: "{inner}/tensors.tsv"\n'
        if metadata is not None:
            lines = (
                ["\t".join(map(str, line)) for line in (metadata_header, *metadata)]
                if metadata_header
                else map(str, metadata)
            )
            (folder / "metadata.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")
            entry += f'metadata_path: "{inner}/metadata.tsv"\n'
        if label_img is not None:
            sheet = summary._picture(label_img, "NCHW", columns=int(np.ceil(len(rows) ** 0.5)))
            sheet.crop((0, 0, max(sheet.size), max(sheet.size))).save(folder / "sprite.png")
            size = [label_img.shape[3], label_img.shape[2]]
            entry += f'sprite {{ image_path: "{inner}/sprite.png" single_image_dim: {size} }}\n'
        self._projector_entries.append(f"embeddings {{\n{entry}}}\n")
        Path(self.log_dir, "projector_config.pbtxt").write_text("".join(self._projector_entries), encoding="utf-8")

    def flush(self) -> None:
        for writer in self.all_writers.values():
            writer.flush()

    def close(self) -> None:
        while self.all_writers:
            self.all_writers.popitem()[1].close()

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
