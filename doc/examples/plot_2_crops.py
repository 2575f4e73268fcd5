"""
Aligned crops
=============

`~skfacebayes.crop_faces` crops faces upright and at one size, and
`~skfacebayes.crop_transforms` maps each crop back to the image.
"""

import matplotlib.pyplot as plt
import skimage as ski

import skfacebayes as sfb

image = ski.transform.rotate(ski.data.astronaut(), 30, mode="edge")[:300, :340]
faces = sfb.detect_faces(image)

_, axes = plt.subplots(1, 4, figsize=(11, 3.3), layout="constrained")
axes[0].imshow(sfb.draw_faces(image, faces))
axes[0].set(title="draw_faces", xticks=[], yticks=[])
for ax, align in zip(axes[1:], (False, True, "arcface"), strict=True):
    ax.imshow(sfb.crop_faces(image, faces, align=align)[0])
    ax.set(title=f"align={align!r}", xticks=[], yticks=[])

transform = sfb.crop_transforms(faces, align="arcface")[0]
corners = transform([(0, 0), (111, 0), (111, 111), (0, 111)])
axes[0].fill(*corners.T, fill=False, color="yellow")
plt.show()
