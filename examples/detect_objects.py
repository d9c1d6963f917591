"""Draws a box around each object that an SSD model finds in a photo.

python examples/detect_objects.py ssd_mobilenet.tflite street.jpg coco_labels.txt boxes.png
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

import onert_py

LOWEST_SCORE = 0.5

model, photo, labels, output = sys.argv[1:]
names = Path(labels).read_text(encoding="utf-8").splitlines()
image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")

with onert_py.Session(model) as session:
    [boxes], [classes], [scores], [count] = session.run(image)

pen = ImageDraw.Draw(image)
for box, number, score in zip(boxes[: int(count)], classes, scores):
    if score >= LOWEST_SCORE:
        top, left, bottom, right = box.clip(0, 1) * ([image.height, image.width] * 2)
        caption = f"{names[int(number)]} {score:.0%}"
        pen.rectangle((left, top, right, bottom), outline="lime", width=3)
        pen.text((left + 6, top + 4), caption, "lime", font_size=18, stroke_width=2, stroke_fill="black")
        print(f"{caption} at x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}")
image.save(output)
