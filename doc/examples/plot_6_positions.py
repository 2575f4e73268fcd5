"""
Position distribution of a code
===============================

A code's contribution depends on its position. Each pair of panels marks one subregion
of a face, and shows what its code would contribute at every position of the window:
most where the map is yellow. The cross is the code's actual position.

The paper's tables are histograms, so its maps also show where the code occurs in faces
(section 4.11). A code describes only a coarse pattern, which two parts of a face can
share: bright teeth between the dark corners of a smile resemble the bridge of a nose
between two eyes. The pattern is more frequent there, so the mouth's code peaks between
the eyes.

The default model's tables are shared by all positions, and its layers weight them by
position. Its maps show the code's mean contribution over faces, relative to other
codes. They are not frequencies. This code describes only a block's two coarsest
intensity gradients, so it contributes wherever faces have such an edge, and its maximum
need not be at its actual position.
"""

import matplotlib.pyplot as plt
import numpy as np
import skimage as ski

import skfacebayes as sfb
from skfacebayes.inspection import face_codes, position_distribution

image = ski.data.astronaut()
positions = {"eye": (-0.16, -0.22), "nose": (0.03, 0), "mouth": (0.25, 0)}

_, axes = plt.subplots(2, 6, figsize=(12, 4.6), layout="constrained")
for row, name in zip(axes, ["paper-frontal", "default"], strict=True):
    model = sfb.load_model(name)
    face, level = sfb.detect_faces(image, model=model)[0], model.levels[-1]
    codes = face_codes(image, face, model=model, level=-1)[0]
    # Positions are in face sizes, from the window's centre. Outer blocks may be larger.
    corners = (level.centres - level.sides / 2)[:, ::-1]
    radius, size = -corners.min(), round(level.face_height)
    margin = round(size * (radius - 0.5))
    (window,) = sfb.extract_crops(image, face, shape=(size, size), margin=margin)
    down, right = level.centres.T.reshape(2, *codes.shape)

    row[0].set_ylabel(name)
    for (image_ax, map_ax), part in zip(row.reshape(3, 2), positions, strict=True):
        index = np.linalg.norm(level.centres - positions[part], axis=1).argmin()
        code = codes.flat[index]
        image_ax.imshow(window, cmap="gray", extent=(-radius, radius, radius, -radius))
        box = plt.Rectangle(
            corners[index], *level.sides[index, ::-1], fill=False, color="lime"
        )
        image_ax.add_patch(box)
        image_ax.set(title=part, xticks=[], yticks=[])
        distribution = position_distribution(code, model=model, level=-1)
        map_ax.pcolormesh(right, down, distribution)
        map_ax.plot(*level.centres[index, ::-1], "r+")
        map_ax.set(title=f"code {code}", xticks=[], yticks=[], aspect=1)
        map_ax.set(xlim=(-radius, radius), ylim=(radius, -radius))
plt.show()
