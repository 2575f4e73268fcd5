"""
Crop, label and blur faces
==========================

Detections fit the rest of scikit-image through slices and label images.
"""

import matplotlib.pyplot as plt
import skimage as ski

import skfacebayes as sfb

image = ski.data.astronaut()
faces = sfb.detect_faces(image)
labels = sfb.label_faces(image.shape, faces)
print(ski.measure.regionprops_table(labels, image, ["centroid", "intensity_mean"]))

panels = {
    "image[face.slice]": image[faces[0].slice],
    "label2rgb": ski.color.label2rgb(labels, image),
    "blur_faces": sfb.blur_faces(image, faces),
}
_, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for ax, (title, panel) in zip(axes, panels.items(), strict=True):
    ax.imshow(panel)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
