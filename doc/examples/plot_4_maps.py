"""
Score and evidence maps
=======================

The score map is the log-ratio of a window at every position. The evidence map shows
each subregion's contribution to one detection: red is positive, and blue negative. It
sums to the detection's log-ratio.

The paper's subregions overlap, so its map is smooth, and each contribution is
independent of its neighbours. The default model's subregions are blocks that include
the hair and chin, and its layers make each block's contribution depend on the others.
"""

import matplotlib.pyplot as plt
import skimage as ski
from matplotlib.colors import CenteredNorm

import skfacebayes as sfb
from skfacebayes.inspection import evidence_map, score_map

image = ski.data.astronaut()[:250, 100:350]

_, axes = plt.subplots(2, 2, figsize=(8, 7), layout="constrained")
for (left, right), model in zip(axes, ["default", "paper-frontal"], strict=True):
    face = sfb.detect_faces(image, model=model)[0]
    plt.colorbar(left.imshow(score_map(image, face.size[0], model=model)))
    left.set(title=f"{model}: score map", xticks=[], yticks=[])

    evidence = evidence_map(image, face, model=model)
    right.imshow(ski.color.rgb2gray(image), cmap="gray")
    right.imshow(evidence, cmap="bwr", norm=CenteredNorm(), alpha=0.7)
    right.set(title=f"evidence, summing to {evidence.sum():.1f}", xticks=[], yticks=[])
plt.show()
