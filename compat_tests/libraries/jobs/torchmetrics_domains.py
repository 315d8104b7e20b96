# needs: torchmetrics==1.9.0
"""Metrics of classification, regression, retrieval, images, audio, text and clustering, over two batches."""

import torch
from torchmetrics import audio, classification, clustering, image, regression, retrieval, text, wrappers

torch.manual_seed(0)
CASES = [
    (
        lambda: (torch.randn(40, 4).softmax(1), torch.randint(4, (40,))),
        [
            kind(4)
            for kind in (
                classification.MulticlassF1Score,
                classification.MulticlassAUROC,
                classification.MulticlassAveragePrecision,
                classification.MulticlassCalibrationError,
                classification.MulticlassCohenKappa,
                classification.MulticlassMatthewsCorrCoef,
            )
        ],
    ),
    (
        lambda: (torch.randn(40), torch.randn(40)),
        [
            regression.R2Score(),
            regression.PearsonCorrCoef(),
            regression.SpearmanCorrCoef(),
            regression.KendallRankCorrCoef(),
            wrappers.BootStrapper(regression.MeanSquaredError()),
        ],
    ),
    (
        lambda: (torch.rand(40), torch.randint(2, (40,)), torch.randint(5, (40,))),
        [retrieval.RetrievalMAP(), retrieval.RetrievalNormalizedDCG(), retrieval.RetrievalMRR()],
    ),
    (
        lambda: (torch.rand(2, 3, 24, 24), torch.rand(2, 3, 24, 24)),
        [image.StructuralSimilarityIndexMeasure(), image.PeakSignalNoiseRatio(1.0), image.SpectralAngleMapper()],
    ),
    (
        lambda: (torch.randn(2, 800), torch.randn(2, 800)),
        [audio.ScaleInvariantSignalNoiseRatio(), audio.SignalDistortionRatio(filter_length=32)],
    ),
    (lambda: (["the cat sat on a mat today"], [["the cat sat on the mat"]]), [text.BLEUScore(), text.CHRFScore()]),
    (
        lambda: (torch.randint(3, (40,)), torch.randint(3, (40,))),
        [clustering.AdjustedRandScore(), clustering.NormalizedMutualInfoScore()],
    ),
]
result = []
for draw, metrics in CASES:
    for metric in metrics:
        metric(*draw())
        metric.update(*draw())
        value = metric.compute()
        result.append(float(value["mean"] if isinstance(value, dict) else value))
print("result:", result)
