import importlib
import io

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray


def test_events_match_pytorchs(same_as_torch, tmp_path):
    def run(torch):
        folder = tmp_path / torch.__name__
        with importlib.import_module(f"{torch.__name__}.utils.tensorboard").SummaryWriter(folder) as writer:
            writer.add_scalar("loss", torch.tensor([0.5], requires_grad=True), 3)
            writer.add_scalars("split", {"train": 1.0, "test": 2.0}, 3)
            writer.add_histogram("weights", torch.arange(-5.0, 50), 3)
            writer.add_images("batch", torch.rand(10, 1, 3, 4), 3)
            writer.add_text("note", "héllo", 3)
            writer.add_pr_curve("pr", torch.rand(20) > 0.5, torch.rand(20), 3)
            writer.add_audio("tone", torch.rand(8), 3)
            writer.add_embedding(torch.eye(2), ["a", "b"], torch.rand(2, 3, 2, 2), 3)
            writer.add_hparams({"lr": 0.1, "name": "x", "on": True}, {"accuracy": 0.9}, run_name="trial")
        events = EventAccumulator(str(folder)).Reload()
        histogram = events.Histograms("weights")[0].histogram_value
        return [
            [(event.step, event.value) for event in events.Scalars("loss")],
            [histogram.bucket, histogram.bucket_limit, histogram.sum_squares],
            np.array(Image.open(io.BytesIO(events.Images("batch")[0].encoded_image_string))),
            [make_ndarray(events.Tensors(tag)[0].tensor_proto) for tag in ("note/text_summary", "pr")],
            events.Audio("tone")[0].encoded_audio_string,
            sorted(str(path.relative_to(folder)).split(".tfevents")[0] for path in folder.rglob("*")),
            EventAccumulator(str(folder / "trial")).Reload().PluginTagToContent("hparams").keys(),
        ]

    same_as_torch(run)
