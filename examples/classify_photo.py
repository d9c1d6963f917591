"""Names what a photo shows.

python examples/classify_photo.py mobilenet.tflite cat.jpg labels.txt
"""

import sys
from pathlib import Path

from PIL import Image

import onert_py

model, photo, labels = sys.argv[1:]
names = Path(labels).read_text(encoding="utf-8").splitlines()

# float_io gives real scores from a quantized model. The session resizes and scales the photo.
with onert_py.Session(model, float_io=True) as session, Image.open(photo) as image:
    [[scores]] = session.run(image)

for number in scores.argsort()[::-1][:3]:
    print(f"{scores[number]:.3f}  {names[number]}")
