"""
Find and draw faces
===================

Boxes follow a face's tilt, and a double bar marks the front of a turned face.
Search all tilts only where necessary, since that adds false alarms.
"""

import matplotlib.pyplot as plt
import skimage as ski

import skfacebayes as sfb

astronaut = ski.data.astronaut()
images = {
    "frontal": (astronaut, None),
    "rotated by 120 degrees": (ski.transform.rotate(astronaut, 120, resize=True), 180),
    "profile, grey": (ski.data.camera(), None),
}

_, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for ax, (title, (image, max_tilt)) in zip(axes, images.items(), strict=True):
    faces = sfb.detect_faces(image, max_tilt=max_tilt)
    print(faces)
    ax.imshow(sfb.draw_faces(image, faces, width=3), cmap="gray")
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
