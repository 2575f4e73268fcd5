"""
Basis and reconstruction
========================

Subregions are projected on a basis, sparse-coded and quantized. This is the paper's
figure 3: a face reconstructed after each step, with its mean squared error.

The paper projects 16x16 subregions on principal components, and keeps the largest
responses. The default model sees a smaller face, but keeps more of it: it projects
4x4 blocks on cosines, and drops only the coefficients that are near zero.
"""

import matplotlib.pyplot as plt
import skimage as ski

import skfacebayes as sfb
from skfacebayes.inspection import basis_images, reconstruct

image = ski.data.astronaut()
face = sfb.detect_faces(image)[0]
sizes = {"paper-frontal": 64, "default": 48}

_, axes = plt.subplots(2, 5, figsize=(11, 5), layout="constrained")
for row, (model, size) in zip(axes, sizes.items(), strict=True):
    (crop,) = sfb.extract_crops(image, face, shape=(size, size))
    basis = ski.util.montage(basis_images(model), grid_shape=(4, 4), padding_width=1)
    reconstruction = reconstruct(crop, model=model)
    errors = (f"{step}: {error:.1f}" for step, error in reconstruction.errors.items())
    titles = f"{model} basis", "original", *errors
    for ax, title, panel in zip(row, titles, [basis, *reconstruction], strict=True):
        ax.imshow(panel, cmap="gray")
        ax.set(title=title, xticks=[], yticks=[])
plt.show()
