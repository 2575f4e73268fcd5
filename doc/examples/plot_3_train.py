"""
Train a detector
================

One image with 24 boxes trains a coin detector in seconds. The boxes come from a
watershed here; `~skfacebayes.read_boxes` reads those of a labelling tool.
"""

import matplotlib.pyplot as plt
import skimage as ski

import skfacebayes as sfb

coins = ski.data.coins()
markers = (coins < 30) + 2 * (coins > 150)
filled = ski.segmentation.watershed(ski.filters.sobel(coins), markers) == 2
regions = ski.measure.regionprops(ski.measure.label(filled))
boxes = [region.bbox for region in regions if region.area > 400]

model = sfb.fit_model([sfb.Annotation(coins, boxes)], rng=0)
print(model.summary)

test_image = ski.transform.rescale(coins[:, ::-1], 1.3)
detections = sfb.detect_faces(test_image, model=model)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.imshow(sfb.draw_faces(coins, boxes))
left.set(title="training boxes", xticks=[], yticks=[])
right.imshow(sfb.draw_faces(test_image, detections))
right.set(
    title=f"{len(detections)} detected, mirrored and enlarged", xticks=[], yticks=[]
)
plt.show()
